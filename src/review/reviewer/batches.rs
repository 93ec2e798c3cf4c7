//! Makes the batches in which an agent reviews another batch. Each thing that it is to do is an assignment.

use super::answer::{FINDINGS_FILE, MERGES_FILE};
use super::material::MATERIAL_FOLDER;
use super::merging::MergeOffer;
use crate::batch::BatchDraft;
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::files::{self, FileSet, FileSource};
use crate::guidance::site::is_served;
use crate::lab::{BatchSettings, Lab, Plan, ReviewTerms, Selection};
use crate::ledger::{Batch, BatchKind};
use crate::model::{BatchId, Dollars};
use std::collections::BTreeMap;
use std::path::Path;

/// Where a lab may have a rubric of its own, and where a review's batch keeps the one that it uses.
const RUBRIC_FILE: &str = "review/rubric.md";

/// A stack with a workspace and no service.
pub const STACK: &str = "review";

/// The reviewer's checks only show whether it has answered, so they need no worker of their own.
const ASSIGNMENT_SETTINGS: &str = "grading: live\n";

/// What all the batches of one review share: the agent, its stack, its limits and its rubric.
pub struct ReviewSetup {
    /// A batch with no assignment.
    pub blank: BatchDraft,
    pub terms: ReviewTerms,
}

/// One part of an attempt's transcript, which one reviewer reads.
pub struct ReviewPart {
    /// The name of its assignment: the attempt's id, a hyphen and the part's number.
    pub name: String,
    /// The attempt's variant.
    pub variant: String,
    pub material: FileSet,
}

impl ReviewSetup {
    /// For the agent and the limits in `plan`. The rubric is the file `rubric`, the lab's own, or the shipped one.
    pub fn read(lab: &Lab, reviewed: &BatchId, plan: &Plan, rubric: Option<&Path>) -> Result<Self> {
        let plan = Plan { stack: plan.stack.clone().or(Some(STACK.into())), repeat: Some(1), ..plan.clone() };
        Self::with_rubric(lab, reviewed, BatchDraft::read(lab, BatchKind::Review, plan.resolve(lab)?)?, rubric)
    }

    /// The same for the agent and the limits of `blank`, a batch with no assignment.
    pub fn with_rubric(lab: &Lab, reviewed: &BatchId, mut blank: BatchDraft, rubric: Option<&Path>) -> Result<Self> {
        let agent = &blank.conditions[0].agent;
        if agent.is_built_in() {
            return Err(Error::bad_input(format!("the agent `{}` cannot review", agent.name()))
                .hint("name one that has a model, such as claude-code"));
        }
        let own_rubric = rubric.map(Path::to_owned).or(Some(lab.root().join(RUBRIC_FILE)).filter(|path| path.exists()));
        let rubric = match own_rubric {
            Some(path) => {
                FileSource::Disk { path: path.clone(), executable: false }.read_text(&path.display().to_string())?
            }
            None => include_str!("rubric.md").into(),
        };
        if rubric.trim().is_empty() {
            return Err(Error::bad_input("the rubric is empty"));
        }
        let reviewer = files::digest(format!("{}\n{rubric}", agent.version()).as_bytes()).doing("hash the rubric")?;
        blank.files.insert(RUBRIC_FILE, FileSource::text(rubric));
        let terms = ReviewTerms { batch: reviewed.clone(), reviewer, budget: blank.settings.policy.batch_budget };
        Ok(Self { blank, terms })
    }

    /// The setup that one of a review's batches was made from.
    pub fn from_frozen(lab: &Lab, batch: &Batch) -> Result<Self> {
        let frozen = BatchDraft::from_frozen(lab, batch)?;
        frozen.check_hosts_are_unchanged()?;
        let mut settings = frozen.settings;
        let terms = settings
            .policy
            .review
            .clone()
            .ok_or_else(|| Error::lab_files(format!("the batch {} does not say what it reviews", batch.id)))?;
        settings.variants = vec![Selection { assignments: Vec::new(), hints: None, ..settings.variants[0].clone() }];
        let files = frozen.files.without("assignments").without("hints");
        let blank = BatchDraft::from_files(BatchKind::Review, settings, files)?;
        Ok(Self { blank: BatchDraft { earlier_pins: frozen.earlier_pins, ..blank }, terms })
    }

    /// The batch that reads `parts`. `guidance` has what the agents of each variant were given.
    pub fn reading_batch(
        &self,
        parts: &[ReviewPart],
        guidance: &BTreeMap<String, FileSet>,
        budget: Option<Dollars>,
    ) -> Result<BatchDraft> {
        let mut files = self.blank.files.clone();
        // The rubric is text, and no template.
        let rubric = serde_json::json!(files.text(RUBRIC_FILE)?).to_string();
        let prompt = format!("{}{{{{ {rubric} }}}}\n", include_str!("read.md"));
        let mut variants = Vec::new();
        for (number, (variant, given)) in (1..).zip(guidance) {
            let own_parts: Vec<_> = parts.iter().filter(|part| part.variant == *variant).collect();
            if own_parts.is_empty() {
                continue;
            }
            let name = format!("variant-{number}");
            files.insert_all(&format!("hints/{name}"), given);
            for part in &own_parts {
                add_assignment(&mut files, &part.name, &prompt, &part.material, FINDINGS_FILE);
            }
            let hints = (!given.is_empty()).then(|| name.clone());
            let assignments = own_parts.iter().map(|part| part.name.clone()).collect();
            variants.push(Selection { variant: name, assignments, hints, ..self.blank.settings.variants[0].clone() });
        }
        self.batch_of(variants, files, budget)
    }

    pub fn merging_batch(&self, offer: &MergeOffer, budget: Option<Dollars>) -> Result<BatchDraft> {
        let mut material = FileSet::default();
        material.insert(FINDINGS_FILE, FileSource::text(format!("{:#}\n", serde_json::json!(offer.candidates))));
        let mut files = self.blank.files.clone();
        add_assignment(&mut files, &offer.assignment, include_str!("merge.md"), &material, MERGES_FILE);
        let assignments = vec![offer.assignment.clone()];
        self.batch_of(vec![Selection { assignments, ..self.blank.settings.variants[0].clone() }], files, budget)
    }

    fn batch_of(&self, variants: Vec<Selection>, files: FileSet, budget: Option<Dollars>) -> Result<BatchDraft> {
        let mut settings = BatchSettings { variants, ..self.blank.settings.clone() };
        settings.policy.review = Some(self.terms.clone());
        settings.policy.batch_budget = budget;
        let draft = BatchDraft::from_files(BatchKind::Review, settings, files)?;
        Ok(BatchDraft { earlier_pins: self.blank.earlier_pins.clone(), ..draft })
    }
}

/// Adds an assignment whose agent finds `material` in its work folder, and is to write the file `answer` there.
pub fn add_assignment(files: &mut FileSet, name: &str, prompt: &str, material: &FileSet, answer: &str) {
    let folder = format!("assignments/{name}");
    files.insert(format!("{folder}/assignment.md"), FileSource::text(prompt.into()));
    files.insert(format!("{folder}/assignment.yaml"), FileSource::text(ASSIGNMENT_SETTINGS.into()));
    let checks = format!("#!/bin/sh\necho 1..1\ntest -s {answer} || printf 'not '\necho 'ok 1 - writes {answer}'\n");
    files.insert(format!("{folder}/checks/run"), FileSource::text(checks));
    files.insert_all(&format!("{folder}/starter/{MATERIAL_FOLDER}"), material);
}

/// The guidance of each variant of `batch`, in the folders `docs`, `hints`, `skills` and so on.
pub fn guidance_by_variant(lab: &Lab, batch: &Batch) -> Result<BTreeMap<String, FileSet>> {
    let settings = batch.read_settings()?;
    let inputs = lab.store().frozen_files(&batch.inputs);
    let mut guidance = BTreeMap::new();
    for selection in settings.variants {
        let mut given = inputs.folder(&selection.guidance_folder());
        for (name, source) in inputs.folder(&selection.docs_folder()).iter().filter(|(name, _)| is_served(name)) {
            given.insert(format!("docs/{name}"), source.clone());
        }
        if let Some(name) = &selection.hints {
            given.insert_all("hints", &inputs.folder(&format!("hints/{name}")));
        }
        guidance.insert(selection.variant, given);
    }
    Ok(guidance)
}
