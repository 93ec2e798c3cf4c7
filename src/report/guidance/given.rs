//! Reads back from a batch's frozen inputs what guidance one of its variants had, and what each attempt made of it.

use crate::diagnostic::Result;
use crate::files::{FileSet, FileSource};
use crate::guidance::site::{Pages, Site};
use crate::guidance::{Guidance, INSTRUCTIONS_FILE, MCP_FOLDER, SKILLS_FOLDER};
use crate::lab::{Lab, Selection};
use crate::ledger::{AttemptResult, Batch, Ledger, ResultFilter, Uptake};
use crate::model::GuidanceKind;
use crate::report::sample::is_graded;
use std::cell::OnceCell;
use std::collections::BTreeMap;

pub struct GivenGuidance {
    pub variant: String,
    pub guidance: Guidance,
    /// Its files, each by its kind and by a name as an attempt's uptake has it.
    pub files: BTreeMap<(GuidanceKind, String), FileSource>,
    pub pages: Pages,
    /// Made only when it is needed, since that reads every page.
    site: OnceCell<Option<Site>>,
}

impl GivenGuidance {
    /// One for each of the batch's variants.
    pub fn of_batch(lab: &Lab, batch: &Batch) -> Result<Vec<Self>> {
        let settings = batch.read_settings()?;
        let inputs = lab.store().frozen_files(&batch.inputs);
        Ok(settings.variants.iter().map(|selection| Self::of_variant(selection, &inputs)).collect())
    }

    fn of_variant(selection: &Selection, inputs: &FileSet) -> Self {
        // Damaged inputs must not keep the results from being read.
        let guidance = selection.read_guidance(inputs).unwrap_or_default();
        let docs = guidance.docs.as_ref().map(|docs| docs.files.clone()).unwrap_or_default();
        let own_folder = inputs.folder(&selection.guidance_folder());
        let mut files = BTreeMap::new();
        for (kind, prefix, folder) in [
            (GuidanceKind::Page, "", &docs),
            (GuidanceKind::Hints, "hints/", &guidance.hints.clone().unwrap_or_default()),
            (GuidanceKind::Skills, "skills/", &own_folder.folder(SKILLS_FOLDER)),
            (GuidanceKind::Mcp, "mcp/", &own_folder.folder(MCP_FOLDER)),
        ] {
            // The docs of an older batch may hold files that were never served, such as `.env`.
            let shown = folder.iter().filter(|(name, _)| !name.split('/').any(|part| part.starts_with('.')));
            files.extend(shown.map(|(name, source)| ((kind, format!("{prefix}{name}")), source.clone())));
        }
        files.extend(
            guidance
                .instructions
                .clone()
                .map(|source| ((GuidanceKind::Instructions, INSTRUCTIONS_FILE.into()), source)),
        );
        Self { variant: selection.variant.clone(), pages: Pages::among(&docs), guidance, files, site: OnceCell::new() }
    }

    pub fn site(&self) -> Option<&Site> {
        self.site.get_or_init(|| self.guidance.docs.as_ref().map(Site::of)).as_ref()
    }

    /// Calls `visit` for each of this variant's attempts that `filter` admits and that counts in a pass rate.
    pub fn for_each_graded(
        &self,
        ledger: &Ledger,
        filter: &ResultFilter,
        mut visit: impl FnMut(&AttemptResult, Uptake),
    ) -> Result<()> {
        let filter = ResultFilter { variants: vec![self.variant.clone()], ..filter.clone() };
        ledger.for_each_result(&filter, |result| {
            if is_graded(&result) {
                let uptake = match ledger.uptake(&result.attempt)? {
                    Some(uptake) => uptake,
                    // An attempt from ledger format 1 has only its requests.
                    None => match self.site() {
                        Some(site) => Uptake::of_requests(&ledger.requests(&result.attempt)?, site),
                        None => Uptake::default(),
                    },
                };
                visit(&result, uptake);
            }
            Ok(())
        })
    }
}
