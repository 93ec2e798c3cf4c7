//! Refuses a patch that is not small, or that would raise the pass rate by giving answers away.
//!
//! Texts are compared as sequences of words, so that spacing, case and punctuation hide nothing. What the guidance says
//! already is never held against a patch.

use super::patch::Patch;
use regex::Regex;
use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

pub const MAX_FILES: usize = 5;
pub const MAX_LINES: usize = 120;
const MAX_ADDED_BYTES: usize = 16 << 10;

/// So many words in a row are taken to be copied, if another text has them too.
const RUN_WORDS: usize = 8;
/// A patch may have fewer copied words than this from any one text, since an example must use the product's idioms.
const MAX_COPIED_WORDS: usize = 12;
/// A text with fewer words than this is too short to be recognised.
const MIN_WORDS: usize = 3;

/// Code, a quotation, or a word with a digit in it.
static PARTICULAR: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"`[^`\n]+`|"[^"\n]+"|[\w-]*\d[\w-]*"#).expect("the pattern is valid"));

/// What a patch adds, prepared for comparing with texts that it must not copy.
pub struct AddedText<'a> {
    words: Vec<String>,
    /// Where each run of words begins that the guidance lacks.
    new_runs: HashMap<Vec<String>, usize>,
    guidance: &'a WordText,
}

/// A text reduced to its words, in which a phrase can be looked for.
#[derive(Clone)]
pub struct WordText(String);

fn words(text: &str) -> Vec<String> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

impl WordText {
    pub fn of(text: &str) -> Self {
        Self(format!(" {} ", words(text).join(" ")))
    }

    pub fn and(self, more: &str) -> Self {
        Self(self.0 + &Self::of(more).0)
    }

    fn has(&self, phrase: &[String]) -> bool {
        memchr::memmem::find(self.0.as_bytes(), format!(" {} ", phrase.join(" ")).as_bytes()).is_some()
    }
}

/// Why the patch is not small, if it is not.
pub fn excess(patch: &Patch) -> Option<String> {
    let lines: usize = patch.files.values().map(|change| change.added_lines.len() + change.removed_count).sum();
    let bytes: usize = patch.files.values().flat_map(|change| &change.added_lines).map(String::len).sum();
    [(patch.files.len(), MAX_FILES, "files"), (lines, MAX_LINES, "lines"), (bytes, MAX_ADDED_BYTES, "bytes")]
        .into_iter()
        .find(|(count, max, _)| count > max)
        .map(|(count, max, unit)| format!("it changes {count} {unit}, and the limit is {max}"))
}

impl<'a> AddedText<'a> {
    pub fn of(patch: &Patch, guidance: &'a WordText) -> Self {
        let words =
            Vec::from_iter(patch.files.values().flat_map(|change| &change.added_lines).flat_map(|line| words(line)));
        let runs = words.windows(RUN_WORDS).enumerate().filter(|(_, run)| !guidance.has(run));
        Self { new_runs: runs.map(|(start, run)| (run.to_vec(), start)).collect(), words, guidance }
    }

    /// Whether it copies a passage of `text`, or the whole of a short one.
    pub fn copies(&self, text: &str) -> bool {
        let other = words(text);
        if other.len() < MAX_COPIED_WORDS {
            return other.len() >= MIN_WORDS && self.newly_says(&other);
        }
        let starts = other.windows(RUN_WORDS).filter_map(|run| self.new_runs.get(run));
        starts.flat_map(|start| *start..start + RUN_WORDS).collect::<BTreeSet<_>>().len() >= MAX_COPIED_WORDS
    }

    /// What it repeats of one assignment's own names and values, if that is more than chance. One name alone may be just
    /// what the guidance lacks, and so is whatever the prompts of all `others` have too.
    pub fn particulars(&self, name: &str, prompt: &str, others: &[&WordText]) -> Option<Vec<String>> {
        let is_common = |phrase: &[String]| !others.is_empty() && others.iter().all(|other| other.has(phrase));
        let mut phrases = BTreeSet::from_iter(PARTICULAR.find_iter(prompt).map(|found| words(found.as_str())));
        phrases.insert(words(name));
        phrases.retain(|phrase| phrase.concat().len() >= 4 && self.newly_says(phrase) && !is_common(phrase));
        let is_value =
            |phrase: &Vec<String>| phrase.iter().any(|word| word.matches(|c: char| c.is_ascii_digit()).count() >= 4);
        (phrases.len() > 1 || phrases.iter().any(is_value))
            .then(|| phrases.iter().map(|phrase| phrase.join(" ")).collect())
    }

    fn newly_says(&self, phrase: &[String]) -> bool {
        self.words.windows(phrase.len()).any(|run| run == phrase) && !self.guidance.has(phrase)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::improve::patch::FileChange;

    fn adding(text: &str) -> Patch {
        Patch { files: [("docs/a.md".into(), FileChange::between(None, text).unwrap())].into() }
    }

    #[test]
    fn a_pasted_passage_is_found_however_it_is_laid_out_unless_the_guidance_has_it() {
        let solution =
            "export class Order extends tables.Order {\n  async post(data) { return this.total + data.price; }\n}";
        let pasted = "Try:\n\n    export class ORDER extends tables . Order { async post( data ) {\n return this.total+data.price }";
        let idiom = "export class Dog extends tables.Dog { async post(data) { return this.name; } }";
        let copies = |added: &str, guidance: &str, text: &str| {
            AddedText::of(&adding(added), &WordText::of(guidance)).copies(text)
        };
        assert!(copies(pasted, "", solution));
        assert!(!copies(pasted, solution, solution));
        assert!(!copies(idiom, "", solution));
        assert!(copies("Write `mode: fast, level: 9`.", "", "mode: fast\nlevel: 9\n"));
        assert!(!copies("Write `mode: fast`.", "", "mode: fast\nlevel: 9\n"));
    }

    #[test]
    fn an_assignments_own_names_and_values_are_found() {
        let prompt = "Make the table `Invoice` in `config.yaml`, with the field \"due date\", on port 8123.";
        let other = WordText::of("Make the table `Dog` in `config.yaml`.");
        let guidance = WordText::of("A table has fields.");
        let found = |added: &str| AddedText::of(&adding(added), &guidance).particulars("billing", prompt, &[&other]);
        assert_eq!(found("List each table in config.yaml, such as Invoice."), None);
        assert_eq!(found("Use port 8123.").unwrap(), ["8123"]);
        assert_eq!(found("For billing, call it Invoice.").unwrap(), ["billing", "invoice"]);
    }

    #[test]
    fn a_large_patch_is_named_as_such() {
        assert_eq!(excess(&adding(&"line\n".repeat(120))), None);
        assert_eq!(excess(&adding(&"line\n".repeat(121))).unwrap(), "it changes 121 lines, and the limit is 120");
    }
}
