//! Lists what the operator should know about a batch's assignments before it starts.

use super::BatchDraft;
use crate::model::counted;
use std::collections::{BTreeMap, BTreeSet};

/// The most tasks that one warning names.
const MAX_NAMED_TASKS: usize = 5;

impl BatchDraft {
    /// A sentence for each assignment that is left out, each thing in which Harbor tasks differ from Harbor, and each
    /// group of variants that are the same.
    pub fn warnings(&self) -> Vec<String> {
        let mut tasks_by_warning: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for setup in self.conditions.iter().map(|condition| &condition.setup) {
            for warning in setup.harbor().iter().flat_map(|trial| &trial.warnings) {
                tasks_by_warning.entry(warning).or_default().extend(setup.assignment_name());
            }
        }
        let left_out = self.settings.left_out.iter().map(|(name, reason)| format!("`{name}` is left out: {reason}"));
        left_out
            .chain(tasks_by_warning.into_iter().map(|(warning, tasks)| format!("{} {warning}", subject(&tasks))))
            .chain(self.same_variants_warnings())
            .collect()
    }
}

/// Names the tasks in a way that a verb in the singular can follow.
fn subject(tasks: &BTreeSet<&str>) -> String {
    let names: Vec<String> = tasks.iter().take(MAX_NAMED_TASKS).map(|name| format!("`{name}`")).collect();
    match tasks.len() {
        1 => format!("the task {}", names[0]),
        count if count <= MAX_NAMED_TASKS => format!("each of the tasks {}", names.join(", ")),
        count => format!("each of {} ({}, …)", counted(count, "task"), names.join(", ")),
    }
}
