//! Makes the batch of `run --replay`, which grades another batch's saved work on a stack as the lab has it today.
//!
//! Each trial hands in the work of one earlier attempt. The assignments stay as they were, so only the stack differs.

use super::pins::pin_software;
use super::{BatchDraft, Runner, gradable_results};
use crate::attempt::BatchContext;
use crate::diagnostic::{Error, Result};
use crate::files::FileSet;
use crate::lab::{Assignment, BatchPolicy, BatchSettings, Lab, Plan, Selection};
use crate::ledger::{AttemptResult, Batch, BatchKind, Ledger};
use crate::stack::Stack;
use std::collections::BTreeMap;

impl BatchDraft {
    /// The replay of the batch `given`, with the stack and the limits in `plan`.
    pub fn for_replay(lab: &Lab, ledger: &Ledger, given: &str, plan: &Plan) -> Result<Self> {
        let earlier = ledger.batch(&ledger.find_batch(given)?)?;
        let mut settings = plan.resolve_replay()?;
        let results = work_to_replay(ledger, &earlier, plan)?;
        let mut files = assignments_as_graded(lab, ledger, &earlier, &results)?;
        let changes = settings.variants.remove(0);
        for old in earlier.read_settings()?.variants {
            let own = |name: &&String| {
                results.iter().any(|result| result.variant == old.variant && result.assignment.as_ref() == Some(name))
            };
            let assignments: Vec<String> = old.assignments.iter().filter(own).cloned().collect();
            if !assignments.is_empty() {
                settings.variants.push(selection_for(lab, Selection { assignments, ..old }, &changes, &mut files)?);
            }
        }
        settings.repeat = results.iter().map(|result| result.repeat).max().unwrap_or(1);
        settings.replay = Some(earlier.id);
        let key = |result: &AttemptResult| {
            (result.variant.clone(), result.assignment.clone().unwrap_or_default(), result.repeat)
        };
        let replayed = results.iter().map(|result| (key(result), result.attempt.clone())).collect();
        Ok(Self { replayed, ..Self::from_files(BatchKind::Run, settings, files)? })
    }
}

/// The batch's attempts whose work can be graded, at the assignments that `plan` chooses.
fn work_to_replay(ledger: &Ledger, batch: &Batch, plan: &Plan) -> Result<Vec<AttemptResult>> {
    let mut results = if batch.kind.has_results() { gradable_results(ledger, &batch.id)? } else { Vec::new() };
    if results.is_empty() {
        return Err(Error::bad_input(format!("the batch {} has no saved work to grade", batch.id))
            .hint("`labctl batches` lists the others"));
    }
    let chosen = plan.choose_among(results.iter().filter_map(|result| result.assignment.clone()).collect())?;
    results.retain(|result| result.assignment.as_ref().is_some_and(|name| chosen.contains(name)));
    Ok(results)
}

/// The assignments of `results`, each with the checks that gave its verdicts: the batch's own, or a regrade's.
fn assignments_as_graded(lab: &Lab, ledger: &Ledger, batch: &Batch, results: &[AttemptResult]) -> Result<FileSet> {
    let mut sources: BTreeMap<&String, Batch> = BTreeMap::new();
    let names: std::collections::BTreeSet<&String> =
        results.iter().filter_map(|result| result.assignment.as_ref()).collect();
    for source in ledger.verdict_sources()?.into_iter().filter(|source| source.batch == batch.id) {
        let Some(name) = names.get(&source.assignment) else { continue };
        let checks_batch = ledger.batch(&source.checks_batch)?;
        if sources.get(name).is_none_or(|known| known.started_at < checks_batch.started_at) {
            sources.insert(name, checks_batch);
        }
    }
    let own_inputs = lab.store().frozen_files(&batch.inputs);
    let mut files = FileSet::default();
    for name in names {
        let folder = format!("assignments/{name}");
        let regraded = sources.get(name).map(|source| lab.store().frozen_files(&source.inputs));
        files.insert_all(&folder, &regraded.as_ref().unwrap_or(&own_inputs).folder(&folder));
        if Assignment::read(&files, name)?.harbor.is_some() {
            return Err(Error::bad_input(format!("`{name}` is a Harbor task, whose work is its whole container"))
                .hint("that is not saved, so it cannot be replayed; leave it out with --except"));
        }
    }
    Ok(files)
}

/// The variant `old` with no agent and no guidance, and with the stack and the values in `changes`. Adds the lab's
/// stacks for it to `files`.
fn selection_for(lab: &Lab, old: Selection, changes: &Selection, files: &mut FileSet) -> Result<Selection> {
    let mut selection = Selection {
        variant: old.variant,
        assignments: old.assignments,
        stack: changes.stack.clone().or(old.stack),
        sandbox: changes.sandbox.or(old.sandbox),
        allow: [old.allow, changes.allow.clone()].concat(),
        allow_private: [old.allow_private, changes.allow_private.clone()].concat(),
        vars: old.vars,
        set: old.set,
        is_replay: true,
        ..Selection::default()
    };
    for name in &selection.assignments {
        let stack = selection.stack_for(Some(&Assignment::read(files, name)?)).to_owned();
        if files.get(&Stack::file_name(&stack)).is_none() {
            files.insert_all("", &Selection { stack: Some(stack), ..Selection::default() }.gather(lab)?);
        }
    }
    selection.remove_unused_variables(files)?;
    selection.set.retain(|key, _| !changes.vars.contains_key(key));
    selection.vars.extend(changes.vars.clone());
    selection.set.extend(changes.set.clone());
    Ok(selection)
}

impl<'a> Runner<'a> {
    /// For a replay, gives `context` the stacks and the software that its work was made on, for its controls.
    pub(super) fn add_old_stacks(&'a self, context: &mut BatchContext<'a>) -> Result<()> {
        let batch = self.ledger.batch(&context.batch)?;
        let Some(earlier) = batch.read_settings()?.replay else { return Ok(()) };
        let earlier = self.ledger.batch(&earlier).map_err(|error| error.about("the work to replay is gone"))?;
        let old = BatchDraft::from_frozen(self.lab, &earlier)?;
        let mut conditions = Vec::new();
        for new in &context.conditions {
            let Some(old) = old.conditions.iter().find(|old| old.name() == new.name()) else { continue };
            let mut condition = new.clone();
            condition.setup.stack = old.setup.without_agent().stack;
            conditions.push(condition);
        }
        let settings = BatchSettings { policy: BatchPolicy::default(), ..old.settings };
        let draft = BatchDraft { conditions, settings, ..old };
        let pins = pin_software(self, &draft, batch.runtime, &earlier.pins)?;
        self.warn_of_lost_pins(&earlier.pins, &pins);
        let old_stacks = self.build_context(Batch { pins, ..batch }, draft, context.runtime_info.clone());
        context.old_stacks = Some(Box::new(old_stacks));
        Ok(())
    }
}
