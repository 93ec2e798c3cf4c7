//! Gives a run of the checks its verdict, comparing it with a control where the run alone cannot tell.
//!
//! A control is a run of the same checks on the solution, on work that has passed them, or on the untouched starter.
//! A function here that needs one that has not been run returns a [`ControlRequest`] as its error. The caller runs the
//! control and asks again.

use super::checks::{RunResult, failed_names};
use super::control::ControlLookup;
use super::{CheckRun, ControlRequest, ControlWork, Controls, DecidingRule};
use crate::model::{Verdict, counted};

/// The verdict on one run of the checks, with the rule that gave it.
#[derive(Clone)]
pub(super) struct Judgement {
    pub verdict: Verdict,
    pub rule: DecidingRule,
    /// An explanation for the operator, where the criteria do not give one.
    pub reason: Option<String>,
    /// Whether work that passes these checks later could change the verdict.
    pub awaits_passing_work: bool,
}

impl Judgement {
    fn new(verdict: Verdict, rule: DecidingRule, reason: Option<String>) -> Self {
        Self { verdict, rule, reason, awaits_passing_work: false }
    }
}

/// Judges the solution's own run, which no control could correct.
pub(super) fn judge_solution(run: &CheckRun) -> Judgement {
    match run.result() {
        RunResult::Passed => Judgement::new(Verdict::Pass, DecidingRule::ChecksPassed, None),
        RunResult::Failed => Judgement::new(Verdict::Fail, DecidingRule::CriterionFailed, None),
        RunResult::OnlyFailingStatus => {
            Judgement::new(Verdict::Fail, DecidingRule::FailingStatus, run.reported_failure_reason())
        }
        RunResult::Broken(reason) => Judgement::new(Verdict::None, DecidingRule::SolutionBrokeChecks, Some(reason)),
    }
}

/// Judges a run on an agent's work, or names the control that is needed first.
pub(super) fn judge_work(run: &CheckRun, controls: &Controls) -> Result<Judgement, ControlRequest> {
    // If a temporary state of the machine or a host could be to blame, an older control proves nothing.
    let not_before = if run.may_be_transient() { Some(run.started_at) } else { None };
    match run.result() {
        RunResult::Failed => judge_failed_criteria(run, &ControlLookup { controls, not_before }),
        // How many results a control prints does not depend on when it is run.
        RunResult::Passed => judge_pass(run, &ControlLookup { controls, not_before: None }),
        RunResult::OnlyFailingStatus => judge_failing_status(run, &ControlLookup { controls, not_before }),
        RunResult::Broken(reason) => judge_broken(run, reason, &ControlLookup { controls, not_before }),
    }
}

/// Judges a run on replayed work that had passed. Only the same work on its old stack can show that the stack is why it
/// does not pass now. The solution could not, since the new stack may break that too.
pub(super) fn judge_replayed_pass(run: &CheckRun, controls: &Controls) -> Result<Judgement, ControlRequest> {
    let reason = match run.result() {
        RunResult::Passed => return judge_work(run, controls),
        RunResult::Failed => None,
        RunResult::OnlyFailingStatus => run.reported_failure_reason(),
        RunResult::Broken(reason) => Some(reason),
    };
    let lookup = ControlLookup { controls, not_before: Some(run.started_at) };
    if lookup.run(ControlWork::ReplayedWork)?.is_some_and(CheckRun::has_passed) {
        return Ok(Judgement::new(Verdict::Fail, DecidingRule::BrokeOnNewStack, reason));
    }
    let reason = "the saved work does not pass on its old stack either".into();
    Ok(Judgement::new(Verdict::None, DecidingRule::ReplayNotReproduced, Some(reason)))
}

/// Judges a run in which nothing failed.
///
/// Work can end its checks early with status 0. Unless they printed their plan (`1..N`) first, only a control's count
/// of results shows that.
fn judge_pass(run: &CheckRun, lookup: &ControlLookup) -> Result<Judgement, ControlRequest> {
    let passed = Judgement::new(Verdict::Pass, DecidingRule::ChecksPassed, None);
    if run.report.as_ref().is_some_and(|report| report.plan_came_first) {
        return Ok(passed);
    }
    let is_shorter_than = |control: &CheckRun| run.result_count() < control.result_count();
    if let Some(solution) = lookup.run(ControlWork::Solution)?.filter(|solution| solution.has_passed()) {
        return Ok(if is_shorter_than(solution) { ended_early(run, solution, ControlWork::Solution) } else { passed });
    }
    // Without a solution that passes, later work may yet show that the checks have more to print.
    let passed_so_far = Judgement { awaits_passing_work: true, ..passed.clone() };
    let passed_work = lookup.run(ControlWork::PassedWork)?.filter(|control| control.has_passed());
    if passed_work.is_some_and(|control| !is_shorter_than(control)) {
        return Ok(passed_so_far);
    }
    let starter = lookup.run(ControlWork::Starter)?.filter(|control| !control.is_broken());
    // Other work may have printed results of its own, which the starter cannot. So the starter's list is a whole one.
    if starter.is_some_and(|starter| result_names(starter) == result_names(run)) {
        return Ok(passed);
    }
    if let Some(passed_work) = passed_work {
        return Ok(ended_early(run, passed_work, ControlWork::PassedWork));
    }
    if let Some(starter) = starter
        && is_shorter_than(starter)
    {
        return Ok(ended_early(run, starter, ControlWork::Starter));
    }
    Ok(passed_so_far)
}

/// The failure of a run that printed fewer results than `control`, which was run on `work`.
fn ended_early(run: &CheckRun, control: &CheckRun, work: ControlWork) -> Judgement {
    let reason = format!(
        "the checks ended after {}, and print {} for {}",
        counted(run.result_count(), "result"),
        control.result_count(),
        work.in_words()
    );
    Judgement::new(Verdict::Fail, DecidingRule::EndedEarly, Some(reason))
}

/// Judges a run in which a criterion failed. That needs no control, unless an outside host that the checks used could
/// be to blame.
fn judge_failed_criteria(run: &CheckRun, lookup: &ControlLookup) -> Result<Judgement, ControlRequest> {
    let failed = Judgement::new(Verdict::Fail, DecidingRule::CriterionFailed, None);
    if !run.reached_hosts {
        return Ok(failed);
    }
    // The first sound work that also used an outside host, and passes nothing that this work failed.
    let mut failing_too = None;
    for work in [ControlWork::Solution, ControlWork::PassedWork] {
        let Some(control) = lookup.run(work)? else { continue };
        // A score above zero shows that the checks work, even if nothing can reach a pass.
        let has_scored = control.score().is_some_and(|score| score > 0.0);
        if control.has_passed() || has_scored || passes_a_failed_criterion(control, run) {
            return Ok(failed);
        }
        if control.reached_hosts && failing_too.is_none() {
            failing_too = Some(work);
        }
    }
    let Some(work) = failing_too else { return Ok(failed) };
    let reason = format!("the checks use an allowed host, and at this time they fail {} too", work.in_words());
    Ok(Judgement::new(Verdict::None, DecidingRule::ControlFailedToo, Some(reason)))
}

/// Judges a run that names no failed criterion and only says that it failed, as checks that cannot start do too. The
/// work fails, unless the checks give the solution no result either and no work passes them.
fn judge_failing_status(run: &CheckRun, lookup: &ControlLookup) -> Result<Judgement, ControlRequest> {
    let failed = Judgement::new(Verdict::Fail, DecidingRule::FailingStatus, run.reported_failure_reason());
    let Some(solution) = lookup.run(ControlWork::Solution)? else { return Ok(failed) };
    if matches!(solution.result(), RunResult::Passed | RunResult::Failed) {
        return Ok(failed);
    }
    let passed_work = lookup.run(ControlWork::PassedWork)?;
    if passed_work.is_some_and(CheckRun::has_passed) {
        return Ok(failed);
    }
    let how = if run.reported_failure.is_some() { "report a failure" } else { "exit with status 1" };
    let reason = format!("the checks {how}, and do not pass the solution either{}", run.last_lines_suffix());
    Ok(Judgement {
        awaits_passing_work: !run.may_be_transient(),
        ..Judgement::new(Verdict::None, DecidingRule::ChecksPassNothing, Some(reason))
    })
}

/// Judges a run that hung, crashed or otherwise broke, for `reason`. The work fails, unless the checks break on the
/// control too.
fn judge_broken(run: &CheckRun, reason: String, lookup: &ControlLookup) -> Result<Judgement, ControlRequest> {
    let work_broke_checks = |reason: String| Judgement::new(Verdict::Fail, DecidingRule::WorkBrokeChecks, Some(reason));
    let solution = lookup.run(ControlWork::Solution)?;
    if solution.is_some_and(CheckRun::has_passed) {
        return Ok(work_broke_checks(reason));
    }
    let (work, control) = match lookup.run(ControlWork::PassedWork)? {
        // This work has passed before, so the checks can work. If it breaks them as a control, and nothing transient
        // explains that, it shows only that its saved files hold less than its worker did.
        Some(control) if !control.may_be_transient() => return Ok(work_broke_checks(reason)),
        Some(control) => (ControlWork::PassedWork, Some(control)),
        None if solution.is_some_and(CheckRun::is_broken) => (ControlWork::Solution, solution),
        None => (ControlWork::Starter, lookup.run(ControlWork::Starter)?),
    };
    let Some(control) = control.filter(|control| control.is_broken()) else { return Ok(work_broke_checks(reason)) };

    if passes_a_failed_criterion(control, run) {
        return Ok(Judgement::new(Verdict::Fail, DecidingRule::FailedWhatControlPasses, Some(reason)));
    }
    // Sound work that broke the checks at the same time shows that they were broken then, whatever passes later.
    let awaits_passing_work = work == ControlWork::Starter || !run.may_be_transient();
    let reason = format!("{reason}\nthe checks break on {} too", work.in_words());
    Ok(Judgement { awaits_passing_work, ..Judgement::new(Verdict::None, DecidingRule::ControlBrokeToo, Some(reason)) })
}

/// Whether `control` passes a criterion that `run` failed.
fn passes_a_failed_criterion(control: &CheckRun, run: &CheckRun) -> bool {
    let failed = failed_names(&run.criteria());
    control.criteria().iter().any(|criterion| criterion.passed && failed.contains(&criterion.name))
}

fn result_names(run: &CheckRun) -> Vec<&str> {
    run.report.iter().flat_map(|report| &report.criteria).map(|criterion| criterion.name.as_str()).collect()
}
