//! Counts, for each page of a variant's guidance, the attempts that read it and how many of those passed.

use super::given::GivenGuidance;
use crate::diagnostic::Result;
use crate::guidance::SKILL_FILE;
use crate::guidance::site::broken_links;
use crate::lab::Lab;
use crate::ledger::{Ledger, ResultFilter, UptakeItem};
use crate::model::{AttemptId, BatchId, GuidanceKind, Verdict};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// How many attempts, and how many pages that link to a missing one, a row names.
const MAX_EXAMPLES: usize = 3;

/// What the graded attempts of one variant read.
#[derive(Debug, Serialize)]
pub struct VariantReading {
    pub batch: BatchId,
    pub variant: String,
    pub graded: u32,
    pub pass: u32,
    /// Those whose readers failed most often come first.
    pub read: Vec<PageRow>,
    /// The paths that gave 404, the most wanted first.
    pub missing: Vec<PageRow>,
    pub unread: Vec<PageRow>,
    /// The kinds of guidance of which not all reading could be seen. Nothing of those is called unread.
    pub unwatched: Vec<GuidanceKind>,
}

/// One page, hint, skill or MCP tool in one variant, as `results --pages --json` prints it.
#[derive(Debug, Serialize)]
pub struct PageRow {
    pub page: String,
    pub kind: GuidanceKind,
    pub batch: BatchId,
    pub variant: String,
    /// How many graded attempts read it, or asked for it in vain.
    pub attempts: u32,
    /// How many of those passed.
    pub passed: u32,
    pub missing: bool,
    /// Some of those attempts, failed ones first.
    pub examples: Vec<Reader>,
    /// For a missing page: some of the pages that link to it.
    pub linked_from: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Reader {
    pub attempt: AttemptId,
    pub passed: bool,
    /// The first step of its transcript that shows the page.
    pub step: Option<u32>,
}

impl VariantReading {
    /// One for each variant with guidance that `filter` admits.
    pub fn all(lab: &Lab, ledger: &Ledger, filter: &ResultFilter) -> Result<Vec<Self>> {
        let mut readings = Vec::new();
        for id in ledger.batches_of(filter)? {
            let has_uptake = ledger.has_uptake(&id)?;
            for given in GivenGuidance::of_batch(lab, &ledger.batch(&id)?)? {
                let is_chosen = filter.variants.is_empty() || filter.variants.contains(&given.variant);
                if is_chosen && (has_uptake || !given.files.is_empty()) {
                    let filter = ResultFilter { batches: vec![id.clone()], ..filter.clone() };
                    readings.push(Self::of(ledger, &filter, &given)?);
                }
            }
        }
        readings
            .retain(|reading| reading.graded > 0 && (reading.rows().next().is_some() || !reading.unwatched.is_empty()));
        Ok(readings)
    }

    /// `filter` names one batch.
    fn of(ledger: &Ledger, filter: &ResultFilter, given: &GivenGuidance) -> Result<Self> {
        let batch = &filter.batches[0];
        let new_row = |kind, page: &str, missing| PageRow {
            page: page.into(),
            kind,
            batch: batch.clone(),
            variant: given.variant.clone(),
            attempts: 0,
            passed: 0,
            missing,
            examples: Vec::new(),
            linked_from: Vec::new(),
        };
        let offered = offered(given);
        let kinds: BTreeSet<GuidanceKind> = offered.iter().map(|(kind, _)| *kind).collect();
        let mut unwatched = BTreeSet::new();
        let mut rows = BTreeMap::new();
        let (mut graded, mut pass) = (0, 0);
        given.for_each_graded(ledger, filter, |result, uptake| {
            let passed = result.verdict == Verdict::Pass;
            graded += 1;
            pass += u32::from(passed);
            unwatched.extend(kinds.iter().filter(|kind| !uptake.watched.contains(kind)));
            for UptakeItem { kind, name, missing, step } in uptake.items {
                let row = rows.entry((kind, name.clone(), missing)).or_insert_with(|| new_row(kind, &name, missing));
                row.add(Reader { attempt: result.attempt.clone(), passed, step });
            }
        })?;

        // A server counts as used once any of its tools has been called.
        let is_used = |kind, name: &str| {
            let next = rows.range((kind, format!("{name}/"), false)..).next();
            rows.contains_key(&(kind, name.into(), false))
                || next.is_some_and(|(_, row)| row.page.starts_with(&format!("{name}/")))
        };
        let unread = offered.iter().filter(|(kind, name)| !unwatched.contains(kind) && !is_used(*kind, name));
        let unread = unread.map(|(kind, name)| new_row(*kind, name, false)).collect();
        let (mut missing, mut read): (Vec<PageRow>, Vec<PageRow>) = rows.into_values().partition(|row| row.missing);
        read.sort_by_key(|row| Reverse((row.attempts - row.passed, row.attempts)));
        missing.sort_by_key(|row| Reverse(row.attempts));
        add_linking_pages(&mut missing, given);
        let unwatched = unwatched.into_iter().collect();
        Ok(Self {
            batch: batch.clone(),
            variant: given.variant.clone(),
            graded,
            pass,
            read,
            missing,
            unread,
            unwatched,
        })
    }

    pub fn rows(&self) -> impl Iterator<Item = &PageRow> {
        self.read.iter().chain(&self.missing).chain(&self.unread)
    }
}

impl PageRow {
    fn add(&mut self, reader: Reader) {
        self.attempts += 1;
        self.passed += u32::from(reader.passed);
        self.examples.push(reader);
        self.examples.sort_by_key(|reader| reader.passed);
        self.examples.truncate(MAX_EXAMPLES);
    }
}

/// What an agent of the variant could have read: the pages, the hints, the skills and the MCP servers.
fn offered(given: &GivenGuidance) -> Vec<(GuidanceKind, String)> {
    let pages = given.pages.iter().map(|(_, page)| (GuidanceKind::Page, page.name().to_owned()));
    let files = given.files.keys().filter(|(kind, name)| match kind {
        GuidanceKind::Skills => name.splitn(3, '/').nth(2) == Some(SKILL_FILE),
        other => *other == GuidanceKind::Hints,
    });
    let servers = given.guidance.mcp_servers.keys().map(|name| (GuidanceKind::Mcp, format!("mcp/{name}")));
    pages.chain(files.cloned()).chain(servers).collect()
}

fn add_linking_pages(missing: &mut [PageRow], given: &GivenGuidance) {
    if missing.is_empty() {
        return;
    }
    let mut linking = BTreeMap::<String, BTreeSet<&str>>::new();
    let links = given.site().map(broken_links).unwrap_or_default();
    for link in &links {
        if let Some(path) = &link.missing {
            linking.entry(UptakeItem::name_of_missing(path)).or_default().insert(given.pages.name_of(&link.file));
        }
    }
    for row in missing {
        row.linked_from =
            linking.get(&row.page).into_iter().flatten().take(MAX_EXAMPLES).map(|&name| name.into()).collect();
    }
}
