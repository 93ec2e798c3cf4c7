//! Reads what a reviewing agent has written. It is untrusted, so every part of it is limited and checked.

use crate::files::{FileSet, FileSource};
use crate::ledger::{AttemptResult, Sighting};
use crate::model::{AttemptId, Citation, FindingId, FindingSource, normal_class};
use crate::review::citation::plain;
use crate::review::curate::MAX_CLASS_CHARS;
use serde::Deserialize;
use serde_json::Value;

/// The files in which a reviewer answers, in its first pass and in its second.
pub const FINDINGS_FILE: &str = "findings.json";
pub const MERGES_FILE: &str = "merges.json";

const MAX_FINDINGS: usize = 50;
const MAX_CITATIONS: usize = 10;
const MAX_TEXT_CHARS: usize = 1000;

/// A shorter quote would be found in almost any step.
const MIN_QUOTE_CHARS: usize = 8;

#[derive(Deserialize)]
struct WrittenFinding {
    class: String,
    text: String,
    severity: Option<String>,
    recommendation: Option<String>,
    page: Option<String>,
    citations: Vec<WrittenCitation>,
}

#[derive(Deserialize)]
struct WrittenCitation {
    attempt: Option<AttemptId>,
    step: Option<u32>,
    file: Option<String>,
    line: Option<u32>,
    quote: String,
}

/// The findings in one answer, whose quotes have yet to be looked for.
#[derive(Default)]
pub struct ClaimedFindings {
    pub sightings: Vec<Sighting>,
    /// How many more lacked a part, or went beyond a limit.
    pub malformed: u32,
}

/// The JSON array in the file `name` of a reviewer's saved work. `None` if there is no such array.
pub fn read_array(result: &AttemptResult, name: &str) -> Option<Vec<Value>> {
    let path = result.work.as_ref()?.join(name);
    path.symlink_metadata().ok().filter(std::fs::Metadata::is_file)?;
    let text = FileSource::Disk { path, executable: false }.read_text(name).ok()?;
    // Models often put the array in a code fence, or under a key.
    serde_json::from_str(text.get(text.find('[')?..=text.rfind(']')?)?).ok()
}

impl ClaimedFindings {
    /// Adds the `items` of an answer about `attempt`, whose agent had these `docs`.
    pub fn add(&mut self, items: Vec<Value>, attempt: &AttemptId, docs: &FileSet) {
        let count = items.len() + self.sightings.len();
        let written = items.into_iter().take(MAX_FINDINGS).filter_map(|item| WrittenFinding::deserialize(item).ok());
        self.sightings.extend(written.filter_map(|finding| finding.into_sighting(attempt, docs)));
        self.malformed += (count - self.sightings.len()) as u32;
    }
}

impl WrittenFinding {
    fn into_sighting(self, attempt: &AttemptId, docs: &FileSet) -> Option<Sighting> {
        let shortened = |text: &str| {
            Some(plain(text).chars().take(MAX_TEXT_CHARS).collect::<String>()).filter(|text| !text.is_empty())
        };
        let class = shortened(&normal_class(&self.class)).filter(|class| class.chars().count() <= MAX_CLASS_CHARS)?;
        let text = shortened(&self.text)?;
        let citations = self.citations.into_iter().filter(|citation| !citation.is_of_other_material(docs));
        let citations = citations.take(MAX_CITATIONS).map(|citation| citation.into_citation(attempt));
        let pages = self.page.as_deref().map(|page| [page, page.trim_start_matches("docs/")]);
        Some(Sighting {
            attempt: attempt.clone(),
            finding: FindingId::of_words(FindingSource::Model, &class, &text),
            source: FindingSource::Model,
            class,
            text,
            severity: self.severity.and_then(|severity| severity.parse().ok()),
            recommendation: self.recommendation.as_deref().and_then(shortened),
            page: pages.into_iter().flatten().find(|page| docs.get(page).is_some()).map(str::to_owned),
            citations: citations.collect::<Option<_>>()?,
            seconds: None,
            tokens: None,
            weight: 1.0,
        })
    }
}

impl WrittenCitation {
    /// Whether it names a file that the reviewer was given and that is no part of the attempt. Such a citation is not
    /// kept, and the finding must stand on its others.
    fn is_of_other_material(&self, docs: &FileSet) -> bool {
        let Some(file) = self.file.as_deref().filter(|_| self.step.is_none()) else { return false };
        let is_page = docs.get(file.split_once("docs/").map_or(file, |(_, page)| page)).is_some();
        let is_guidance = is_page || ["hints/", "skills/"].iter().any(|folder| file.contains(folder));
        let file = file.trim_start_matches("material/");
        (is_guidance && !file.starts_with("work/")) || ["result.json", "transcript.md"].contains(&file)
    }

    fn into_citation(self, attempt: &AttemptId) -> Option<Citation> {
        let Self { step, line, quote, .. } = self;
        let file = self.file.map(|file| file.trim_start_matches("material/").to_owned());
        let attempt = self.attempt.unwrap_or_else(|| attempt.clone());
        let has_fit_length =
            plain(&quote).chars().count() >= MIN_QUOTE_CHARS && quote.chars().count() <= MAX_TEXT_CHARS;
        let citation = match step {
            Some(step) => Citation::of_step(&attempt, step, quote),
            None => Citation::of_line(&attempt, &file?, line?, quote),
        };
        has_fit_length.then_some(citation)
    }
}
