//! Finds the variants of a plan that would give their agents the same thing, so that comparing them shows only chance.

use super::BatchDraft;
use crate::attempt::Condition;
use crate::diagnostic::Result;
use crate::files::{self, FileSet};
use crate::lab::{Selection, Setup};
use crate::ledger::BatchKind;
use crate::stack::{Stack, WorkerIdentity};
use std::collections::BTreeMap;

impl BatchDraft {
    /// A warning for each group of such variants.
    pub fn same_variants_warnings(&self) -> Vec<String> {
        if self.kind != BatchKind::Run || self.settings.variants.len() < 2 {
            return Vec::new();
        }
        let mut groups = BTreeMap::<String, Vec<String>>::new();
        for selection in
            self.settings.variants.iter().filter(|selection| selection.submission.is_none() && !selection.is_replay)
        {
            // A variant that cannot be described has been refused already.
            if let Ok(description) = self.describe(selection) {
                groups.entry(description).or_default().push(format!("`{}`", selection.variant));
            }
        }
        let warning = |names: Vec<String>| {
            let names = names.join(" and ");
            format!("the variants {names} give their agents the same thing, so any difference between them is chance")
        };
        groups.into_values().filter(|names| names.len() > 1).map(warning).collect()
    }

    /// A text that is equal for two variants only if their guidance, agents, prompts and workers are.
    pub fn describe(&self, selection: &Selection) -> Result<String> {
        let hints = selection.hints_among(&self.files);
        let folders = [selection.docs_folder(), selection.guidance_folder()].map(|folder| self.files.folder(&folder));
        let digests: Vec<_> = folders.iter().chain(&hints).map(FileSet::digest).collect::<Result<_>>()?;
        let mut description = digests.join(" ");
        for Condition { setup, agent, .. } in &self.conditions {
            let is_selected =
                setup.assignment_name().is_none_or(|name| selection.assignments.iter().any(|own| own == name));
            if setup.variant == selection.variant && is_selected {
                let text = format!("{}\n{}", agent.version(), describe_worker(setup)?);
                description += &files::digest(text.as_bytes()).unwrap_or(text);
            }
        }
        Ok(description)
    }
}

fn describe_worker(setup: &Setup) -> Result<String> {
    let project = setup.stack.render(&WorkerIdentity::sample())?;
    let Stack { load, prepare, save, .. } = &setup.stack;
    Ok(format!("{:?} {load:?} {prepare:?} {save:?}\n{}", setup.sample_prompt(&project)?, project.to_masked_yaml()))
}
