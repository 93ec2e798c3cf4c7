//! Gives the editor its task, and reads what it has written.
//!
//! The editor is an ordinary agent in a worker of its own, with an assignment for each candidate. It gets the guidance
//! and the findings, and nothing else of the lab's. What it writes is untrusted.

use super::Improvement;
use super::editable::{EditableGuidance, MAX_FILE_BYTES};
use super::patch::{FileChange, Patch};
use super::vetting::{MAX_FILES, MAX_LINES};
use crate::agent::Agent;
use crate::batch::BatchDraft;
use crate::diagnostic::Result;
use crate::files::{FileSet, FileSource};
use crate::lab::{BatchPolicy, BatchSettings, Selection};
use crate::ledger::BatchKind;
use crate::model::{Citation, FindingState};
use crate::review::{self, Finding, class};
use serde::Deserialize;
use serde_json::json;
use std::path::Path;

const GUIDANCE_FOLDER: &str = "guidance";
const ANSWER_FILE: &str = "answer.json";

const MAX_FINDINGS: usize = 20;
const MAX_IGNORED: usize = 5;
const MAX_QUOTES: usize = 3;
const MAX_SUMMARY_CHARS: usize = 200;

/// What the editor says of its change. It need say nothing.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct EditorAnswer {
    pub summary: String,
    /// The ids of the findings that it answers.
    pub findings: Vec<String>,
}

pub fn candidate_name(number: u32) -> String {
    format!("candidate-{number}")
}

/// The findings that the editor may know of, without any quote from the checks.
pub fn findings_to_offer(mut findings: Vec<Finding>) -> Vec<Finding> {
    // No guidance mends the first two, and the third would tell of the checks.
    let withheld = [class::PLATFORM_LIMIT, class::LAB_FAULT, class::GAMED_CHECKS];
    findings.retain(|finding| finding.state != FindingState::Rejected && !withheld.contains(&finding.class.as_str()));
    findings.truncate(MAX_FINDINGS);
    let is_from_checks = |citation: &Citation| citation.file.as_ref().is_some_and(|file| file.starts_with("grading"));
    for finding in &mut findings {
        finding.citations.retain(|citation| !is_from_checks(citation));
        finding.citations.truncate(MAX_QUOTES);
    }
    findings
}

impl Improvement {
    /// A batch with the editor's agent, stack and limits, and no assignment.
    pub(super) fn blank_editor(&self) -> Result<BatchDraft> {
        let files = self.common_files();
        let agent = Agent::from_selection(&self.terms.editor, &files)?;
        let mut policy = BatchPolicy { rounds: 1, share_notes: false, ..self.policy_of_part() };
        if agent.provider().is_none() && !agent.reports_usage() {
            // It has no key, and so can spend nothing.
            (policy.budget, policy.batch_budget) = (None, None);
        }
        let variants = vec![self.terms.editor.clone()];
        let settings =
            BatchSettings { variants, repeat: 1, policy, left_out: Default::default(), ..self.draft.settings.clone() };
        BatchDraft::from_files(BatchKind::Edit, settings, files)
    }

    pub(super) fn editing_batch(&self, guidance: &EditableGuidance, findings: &[Finding]) -> Result<BatchDraft> {
        let BatchDraft { mut settings, mut files, .. } = self.blank_editor()?;
        let prompt = include_str!("edit.md")
            .replace("MAX_FILES", &MAX_FILES.to_string())
            .replace("MAX_LINES", &MAX_LINES.to_string());
        let as_file = |value: serde_json::Value| FileSource::text(format!("{value:#}\n"));
        let mut material = FileSet::default();
        material.insert("findings.json", as_file(findings.iter().map(describe).collect()));
        let plain_files = guidance.plain_files();
        let candidates = self.terms.candidates;
        for number in 1..=candidates {
            let name = candidate_name(number);
            let task = json!({"candidate": number, "candidates": candidates, "measure": settings.policy.measure});
            material.insert("task.json", as_file(task));
            review::add_assignment(&mut files, &name, &prompt, &material, ANSWER_FILE);
            files.insert_all(&format!("assignments/{name}/starter/{GUIDANCE_FOLDER}"), &plain_files);
        }
        settings.variants = vec![Selection {
            assignments: (1..=candidates).map(candidate_name).collect(),
            ..self.terms.editor.clone()
        }];
        BatchDraft::from_files(BatchKind::Edit, settings, files).map_err(|error| error.about("the editor"))
    }
}

fn describe(finding: &Finding) -> serde_json::Value {
    json!({
        "id": finding.id,
        "class": finding.class,
        "text": finding.text,
        "recommendation": finding.recommendation,
        "page": finding.page,
        "attempts": finding.attempts.len(),
        "out_of": finding.out_of,
        "passed": finding.passed,
        "quotes": Vec::from_iter(finding.citations.iter().map(|citation| &citation.quote)),
    })
}

/// The change in an editor's saved work, or why it cannot be used. A file that is missing, or is a link, counts as
/// unchanged. A new one of a kind that no patch adds, such as a backup, is added to `ignored`.
pub fn read_patch(work: &Path, guidance: &EditableGuidance, ignored: &mut Vec<String>) -> Result<Patch, String> {
    let root = work.join(GUIDANCE_FOLDER);
    let mut patch = Patch::default();
    for entry in walkdir::WalkDir::new(&root).follow_root_links(false).into_iter().flatten() {
        let Some(name) = entry.path().strip_prefix(&root).ok().and_then(Path::to_str) else { continue };
        let old = guidance.texts.get(name);
        if !entry.file_type().is_file() {
            continue;
        }
        if old.is_none() && !guidance.may_add(name) {
            ignored.extend((ignored.len() < MAX_IGNORED).then(|| name.to_owned()));
            continue;
        }
        let edited =
            read_small_text(entry.path()).ok_or_else(|| format!("{name} is not UTF-8 text of at most 1 MiB"))?;
        if old != Some(&edited) {
            patch
                .files
                .extend(FileChange::between(old.map(String::as_str), &edited).map(|change| (name.to_owned(), change)));
        }
    }
    Ok(patch)
}

pub fn read_answer(work: &Path) -> EditorAnswer {
    let text = read_small_text(&work.join(ANSWER_FILE)).unwrap_or_default();
    let answer: EditorAnswer = serde_json::from_str(&text).unwrap_or_default();
    let summary = Vec::from_iter(answer.summary.split_whitespace()).join(" ").chars().take(MAX_SUMMARY_CHARS).collect();
    EditorAnswer { summary, ..answer }
}

/// The text of a regular file. `None` for a link, and for a file that is large or is not UTF-8.
pub fn read_small_text(path: &Path) -> Option<String> {
    path.symlink_metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_FILE_BYTES)?;
    std::fs::read_to_string(path).ok().filter(|text| !text.contains('\0'))
}
