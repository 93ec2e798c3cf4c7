//! Checks that each quote is really where its citation says, and drops the findings of which one is not.

use super::attempt_files::AttemptFiles;
use crate::diagnostic::Result;
use crate::ledger::{AttemptReview, Sighting};
use crate::model::Citation;
use std::collections::{BTreeMap, BTreeSet};

/// The longest quote that labctl makes itself.
const MAX_QUOTE_CHARS: usize = 300;

/// How much of a long line is quoted before the place that matters.
const CONTEXT_BYTES: usize = 80;

/// The line of `text` that has the byte at `offset`, or of a long line the part around that byte.
pub fn quote_at(text: &str, offset: usize) -> String {
    let line_start = text[..offset].rfind('\n').map_or(0, |position| position + 1);
    let line = text[line_start..].lines().next().unwrap_or_default();
    let wanted = if line.len() > MAX_QUOTE_CHARS { (offset - line_start).saturating_sub(CONTEXT_BYTES) } else { 0 };
    let start = (0..=wanted).rev().find(|index| line.is_char_boundary(*index)).unwrap_or(0);
    line[start..].trim().chars().take(MAX_QUOTE_CHARS).collect()
}

/// Keeps the sightings that have citations which are all true of this attempt, and counts the others.
pub fn keep_proven(files: &AttemptFiles, mut sightings: Vec<Sighting>) -> Result<AttemptReview> {
    let citations = || sightings.iter().flat_map(|sighting| &sighting.citations);
    let mut texts = CitedTexts::default();
    let steps: BTreeSet<u32> = citations().filter_map(|citation| citation.step).collect();
    if !steps.is_empty() {
        files.for_each_step(|step| {
            if steps.contains(&step.number) {
                texts.steps.insert(step.number, step.entries.iter().map(|entry| plain(&entry.text)).collect());
            }
        })?;
    }
    let lines: BTreeSet<(&str, u32)> =
        citations().filter_map(|citation| citation.file.as_deref().zip(citation.line)).collect();
    for name in lines.iter().map(|(name, _)| *name).collect::<BTreeSet<_>>() {
        for (number, line) in files.lines(name).filter(|(number, _)| lines.contains(&(name, *number))) {
            texts.lines.insert((name.into(), number), plain(&line));
        }
    }

    let count = sightings.len();
    let is_true = |citation: &Citation| citation.attempt == files.attempt && texts.has(citation);
    sightings.retain(|sighting| !sighting.citations.is_empty() && sighting.citations.iter().all(is_true));
    Ok(AttemptReview { attempt: files.attempt.clone(), dropped: (count - sightings.len()) as u32, sightings })
}

/// The text at each place that is cited, as [`plain`] gives it.
#[derive(Default)]
struct CitedTexts {
    /// That of each of the step's entries.
    steps: BTreeMap<u32, Vec<String>>,
    lines: BTreeMap<(String, u32), String>,
}

impl CitedTexts {
    fn has(&self, citation: &Citation) -> bool {
        let quote = plain(&citation.quote);
        let has_quote = |text: &String| !quote.is_empty() && text.contains(&quote);
        match (citation.step, citation.file.clone().zip(citation.line)) {
            (Some(step), None) => self.steps.get(&step).is_some_and(|entries| entries.iter().any(has_quote)),
            (None, Some(place)) => self.lines.get(&place).is_some_and(has_quote),
            _ => false,
        }
    }
}

/// `text` without colours and with single spaces, since a reader who copies it does not keep either.
pub fn plain(text: &str) -> String {
    console::strip_ansi_codes(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::model::seeded_config(128))]

        #[test]
        fn a_quote_is_part_of_its_text_and_holds_its_place(before in "[é a\r\n]{0,400}", after in "[é a\n]{0,400}") {
            let text = format!("{before}X{after}");
            let quote = quote_at(&text, before.len());
            proptest::prop_assert!(text.contains(&quote) && quote.contains('X') && !quote.contains('\n'));
        }
    }
}
