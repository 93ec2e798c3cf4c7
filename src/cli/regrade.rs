//! `labctl regrade` grades saved work again with the lab's present checks, without running an agent.
//!
//! Each attempt's work is graded in a new worker, on the stack that it was made on. Earlier verdicts stay in the ledger.

use super::{ExitStatus, Invocation, show};
use crate::batch::{BatchDraft, RegradeMode, RuntimeChoice, cut_off_by, gradable_results};
use crate::diagnostic::{Error, Result};
use crate::lab::Assignment;
use crate::ledger::{AttemptResult, BatchKind, Ledger};
use crate::model::{BatchId, Grade, Verdict, counted};
use crate::ui::{self, Table};
use std::collections::{BTreeMap, BTreeSet};

#[derive(clap::Args)]
pub struct Args {
    /// The ids of the attempts, or of whole batches, to grade again [default: the latest batch]
    ids: Vec<String>,
    /// How many attempts are graded at once
    #[arg(long, short, value_name = "N", default_value_t = 2)]
    workers: u32,
    /// Grade the work and show which verdicts would change, but record nothing
    #[arg(long, visible_alias = "preview")]
    dry_run: bool,
}

/// What attempts must share to be regraded with the same stack and checks.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    batch: BatchId,
    variant: String,
    assignment: Option<String>,
}

/// Attempts that are regraded together, as one new batch.
struct Group {
    draft: BatchDraft,
    runtime: RuntimeChoice,
    results: Vec<AttemptResult>,
}

/// An attempt's result from before the regrade, with its new grade.
struct Regraded {
    before: AttemptResult,
    grade: Grade,
}

pub fn run(invocation: &Invocation, args: &Args) -> Result<ExitStatus> {
    let ledger = invocation.ledger()?;
    let results = results_to_regrade(&ledger, &args.ids)?;
    let groups = prepare_groups(invocation, &ledger, results, args.workers)?;
    for warning in changed_prompt_warnings(invocation, &ledger, &groups)? {
        ui::warn(&warning);
    }
    let mode = if args.dry_run { RegradeMode::Preview } else { RegradeMode::Record };
    let regraded = invocation.as_runner(|runner| {
        let mut regraded = Vec::new();
        for Group { draft, runtime, results } in groups {
            let grades = runner.regrade(draft, runtime, &results, mode)?;
            regraded.extend(results.into_iter().zip(grades).map(|(before, grade)| Regraded { before, grade }));
        }
        Ok(regraded)
    })?;
    if invocation.json {
        print_json(&regraded);
    } else {
        print_table(&regraded);
    }
    if args.dry_run {
        let would_change = |Regraded { before, grade }: &&Regraded| {
            !before.overridden && ![before.verdict, Verdict::None].contains(&grade.verdict)
        };
        let changes = counted(regraded.iter().filter(would_change).count(), "verdict");
        ui::print_stderr(&format!("{changes} of {} would change. Nothing was recorded.", regraded.len()));
    }
    let without_verdict = regraded.iter().filter(|attempt| attempt.grade.verdict == Verdict::None).count();
    Ok(ExitStatus::from_failure_count(without_verdict))
}

/// Groups the attempts and reads each group's files, so that a mistake in any is found before grading starts.
fn prepare_groups(
    invocation: &Invocation,
    ledger: &Ledger,
    results: Vec<AttemptResult>,
    workers: u32,
) -> Result<Vec<Group>> {
    let mut by_key: BTreeMap<GroupKey, Vec<AttemptResult>> = BTreeMap::new();
    for result in results {
        let key = GroupKey {
            batch: result.batch.clone(),
            variant: result.variant.clone(),
            assignment: result.assignment.clone(),
        };
        by_key.entry(key).or_default().push(result);
    }
    let mut groups = Vec::new();
    for results in by_key.into_values() {
        let first = &results[0];
        let draft = BatchDraft::for_earlier_attempt(
            &invocation.lab,
            &ledger.batch(&first.batch)?,
            first,
            BatchKind::Regrade,
            workers,
        )?;
        let kind = invocation.base_plan().named_runtime()?.unwrap_or(first.runtime);
        let runtime = invocation.choose_runtime(&draft, Some(kind))?;
        groups.push(Group { draft, runtime, results });
    }
    Ok(groups)
}

/// A warning for each assignment whose prompt is no longer the one that its agents saw.
fn changed_prompt_warnings(invocation: &Invocation, ledger: &Ledger, groups: &[Group]) -> Result<BTreeSet<String>> {
    let mut warnings = BTreeSet::new();
    for Group { draft, results, .. } in groups {
        let AttemptResult { batch, assignment: Some(name), .. } = &results[0] else { continue };
        let seen = Assignment::read(&invocation.lab.store().frozen_files(&ledger.batch(batch)?.inputs), name)?.prompt;
        if !seen.split_whitespace().eq(Assignment::read(&draft.files, name)?.prompt.split_whitespace()) {
            warnings.insert(format!(
                "the prompt of `{name}` has changed since the agents of {batch} saw it, so the checks may ask for what \
                 they were never told"
            ));
        }
    }
    Ok(warnings)
}

fn print_json(regraded: &[Regraded]) {
    let mut rows = Vec::new();
    for Regraded { before, grade } in regraded {
        rows.push(serde_json::json!({
            "attempt": before.attempt,
            "was": before.verdict,
            "verdict": grade.verdict,
            "reason": grade.reason,
            "criteria": grade.criteria,
        }));
    }
    ui::print_json(&rows);
}

fn print_table(regraded: &[Regraded]) {
    let mut table = Table::new(&["ATTEMPT", "ASSIGNMENT", "WAS", "VERDICT", "NOTE"]);
    for Regraded { before, grade } in regraded {
        let note = if before.overridden {
            "your override still stands".into()
        } else if let Some(reason) = &grade.reason {
            reason.clone()
        } else {
            grade.failed_criteria().collect::<Vec<_>>().join(", ")
        };
        let cells = [
            before.attempt.to_string(),
            before.assignment.clone().unwrap_or_default(),
            before.verdict.to_string(),
            grade.verdict.to_string(),
            note,
        ];
        table.add_row_with_verdict(grade.verdict, cells);
    }
    table.print();
}

/// The results of the attempts that `ids` name, each once. No ids means the latest batch.
///
/// An attempt that cannot be regraded is an error if it is named itself, and is skipped if its batch is named.
fn results_to_regrade(ledger: &Ledger, ids: &[String]) -> Result<Vec<AttemptResult>> {
    let ids = match ledger.latest_batch()? {
        Some(latest) if ids.is_empty() => vec![latest.to_string()],
        _ => ids.to_vec(),
    };
    let mut results: Vec<AttemptResult> = Vec::new();
    for id in &ids {
        let found = if show::names_batch(ledger, id)? {
            gradable_results(ledger, &ledger.find_batch(id)?)?
        } else {
            vec![ledger.find_result(id)?]
        };
        for result in found {
            require_finished_assignment(ledger, &result)?;
            if !results.iter().any(|other| other.attempt == result.attempt) {
                results.push(result.require_saved_work()?);
            }
        }
    }
    if results.is_empty() {
        return Err(
            Error::bad_input("there is no saved work to grade").hint("`labctl results --all` lists the attempts")
        );
    }
    Ok(results)
}

/// Fails if the attempt had no assignment, or ended before its agent had finished.
fn require_finished_assignment(ledger: &Ledger, result: &AttemptResult) -> Result<()> {
    let attempt = &result.attempt;
    if result.assignment.is_none() {
        return Err(Error::bad_input(format!("the attempt {attempt} had no assignment")));
    }
    if let Some(cause) = cut_off_by(ledger, result)? {
        let message = format!("the attempt {attempt} ended as `{cause}` before its agent had finished");
        let hint = format!("unfinished work gets no verdict; `labctl up --from {attempt}` opens it in a new worker");
        return Err(Error::bad_input(message).hint(hint));
    }
    Ok(())
}
