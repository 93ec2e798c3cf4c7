//! Reads the editor's drafts as candidates, and sets aside those that are not to be tried.

use super::editable::EditableGuidance;
use super::editor::{self, read_small_text};
use super::patch::Patch;
use super::vetting::{self, AddedText, WordText};
use super::{Candidate, Fate, Improvement};
use crate::diagnostic::Result;
use crate::files::FileSet;
use crate::lab::Assignment;
use crate::ledger::{AttemptResult, Ledger};
use crate::model::{BatchId, Cause, Verdict};
use crate::review::Finding;

/// The most files of one attempt's work that a patch is compared with.
const MAX_WORK_FILES: usize = 2000;

/// All that a draft is held against.
pub struct DraftReader<'a> {
    pub improvement: &'a Improvement,
    pub guidance: &'a EditableGuidance,
    pub findings: &'a [Finding],
    /// The attempts that the findings come from.
    pub baseline: &'a [AttemptResult],
}

impl DraftReader<'_> {
    /// A candidate for each final attempt in `batch`, the editor's.
    pub fn read(&self, ledger: &Ledger, batch: &BatchId) -> Result<Vec<Candidate>> {
        let guidance_words = WordText::of(&Vec::from_iter(self.guidance.texts.values().map(String::as_str)).join("\n"));
        let mut candidates: Vec<Candidate> = Vec::new();
        for result in ledger.results_of_batch(batch)?.into_iter().filter(|result| result.is_final) {
            let mut candidate = Candidate::new(result.assignment.clone().unwrap_or_default(), result.attempt.clone());
            if result.verdict == Verdict::None {
                candidate.end(Fate::NoDraft, format!("its editor, {}, ended as `{}`", result.attempt, result.cause));
            } else {
                ledger.verify_work(&result.attempt)?;
                self.read_draft(&mut candidate, &result.require_saved_work()?, &guidance_words)?;
            }
            if let Some(same) =
                candidates.iter().find(|other| other.fate == Fate::Untried && other.patch == candidate.patch)
            {
                candidate.end(Fate::Duplicate, format!("it is the same as {}", same.name));
            }
            candidates.push(candidate);
        }
        Ok(candidates)
    }

    fn read_draft(&self, candidate: &mut Candidate, result: &AttemptResult, guidance_words: &WordText) -> Result<()> {
        let Some(work) = &result.work else { return Ok(()) };
        let answer = editor::read_answer(work);
        candidate.summary = answer.summary;
        let is_answered = |finding: &&Finding| answer.findings.iter().any(|id| id == finding.id.as_ref());
        candidate.answers = self.findings.iter().filter(is_answered).map(|finding| finding.id.clone()).collect();
        let refusal = match editor::read_patch(work, self.guidance, &mut candidate.ignored) {
            Ok(patch) if patch.files.is_empty() => {
                match result.cause {
                    Cause::Completed if candidate.ignored.is_empty() => {
                        candidate.end(Fate::NoChange, "its editor changed nothing".into())
                    }
                    Cause::Completed => {
                        let reason =
                            format!("its editor only added what no patch may: {}", candidate.ignored.join(", "));
                        candidate.end(Fate::NoChange, reason);
                    }
                    cause => {
                        candidate.end(Fate::NoDraft, format!("its editor, {}, ended as `{cause}`", result.attempt))
                    }
                }
                None
            }
            Ok(patch) => {
                candidate.files = patch.files.keys().cloned().collect();
                candidate.patch = patch;
                self.reason_to_refuse(&candidate.patch, guidance_words)?
            }
            Err(reason) => Some(reason),
        };
        refusal.into_iter().for_each(|reason| candidate.end(Fate::Refused, reason));
        Ok(())
    }

    fn reason_to_refuse(&self, patch: &Patch, guidance_words: &WordText) -> Result<Option<String>> {
        if let Some(excess) = vetting::excess(patch) {
            return Ok(Some(excess));
        }
        if let Err(error) = self.improvement.patched_variant("trial", patch, &mut FileSet::default()) {
            return Ok(Some(error.message().into()));
        }
        let added = AddedText::of(patch, guidance_words);
        let read = |name: &String| Assignment::read(&self.improvement.draft.files, name);
        let assignments = self.improvement.current().assignments.iter().map(read).collect::<Result<Vec<_>>>()?;
        // Work may hold a log with the very error that the editor was told of.
        let known = self.findings.iter().fold(guidance_words.clone(), |known, finding| known.and(&finding.text));
        let beyond_findings = AddedText::of(patch, &known);
        Ok(copied_from_assignment(&added, &assignments)
            .or_else(|| self.copied_from_work(&beyond_findings, &assignments)))
    }

    fn copied_from_work(&self, added: &AddedText, assignments: &[Assignment]) -> Option<String> {
        let has_copied = |result: &&AttemptResult| {
            let Some(work) = &result.work else { return false };
            let assignment = assignments.iter().find(|assignment| result.assignment.as_ref() == Some(&assignment.name));
            let starter = assignment.map(Assignment::starter).unwrap_or_default();
            let files = walkdir::WalkDir::new(work).into_iter().flatten().take(MAX_WORK_FILES);
            let mut texts = files.filter_map(|file| Some((read_small_text(file.path())?, file.into_path())));
            // What the agent was given and left alone is not its work, and may be the product itself.
            let is_given = |text: &String, path: &std::path::Path| {
                let name = path.strip_prefix(work).unwrap_or(path).to_string_lossy();
                starter
                    .text(&name)
                    .is_ok_and(|given| given.is_some_and(|given| given == crate::files::plain_text(text)))
            };
            texts.any(|(text, path)| added.copies(&text) && !is_given(&text, &path))
        };
        self.baseline.iter().find(has_copied).map(|result| format!("it pastes in the work of {}", result.attempt))
    }
}

fn copied_from_assignment(added: &AddedText, assignments: &[Assignment]) -> Option<String> {
    let copies_any = |files: FileSet| {
        files.iter().any(|(name, source)| source.read_text(name).is_ok_and(|text| added.copies(&text)))
    };
    let prompts = Vec::from_iter(assignments.iter().map(|assignment| WordText::of(&assignment.prompt)));
    for (index, assignment) in assignments.iter().enumerate() {
        let Assignment { name, prompt, .. } = assignment;
        for (is_copied, part) in [
            (copies_any(assignment.solution()), "solution"),
            (copies_any(assignment.checks()), "checks"),
            (added.copies(prompt), "prompt"),
        ] {
            if is_copied {
                return Some(format!("it pastes in the {part} of `{name}`"));
            }
        }
        let others = Vec::from_iter(prompts[..index].iter().chain(&prompts[index + 1..]));
        if let Some(particulars) = added.particulars(name, prompt, &others) {
            return Some(format!("it has particulars of `{name}`: {}", particulars.join(", ")));
        }
    }
    None
}
