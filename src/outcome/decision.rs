//! Decides, from an attempt's evidence so far, what is done next or how the attempt ends.
//!
//! The caller does what a [`Decision`] asks, adds what it observed to the evidence, and calls [`decide`] again, until
//! it gets a ruling.

use super::judge::{self, Judgement};
use super::no_verdict::{MAX_FREE_SLEEPS, NoVerdict};
use super::{
    CheckRun, Control, ControlRequest, DecidingRule, Evidence, GradedIn, Interruption, LiveGrading, Ruling, Trouble,
    sleep,
};
use crate::diagnostic::last_lines;
use crate::model::{Cause, Grade, Verdict};

/// What follows from the evidence so far.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// Run the checks on the work.
    Grade,
    /// Run them once more in a new worker. The run before stays on record and does not count.
    GradeAgain,
    /// Run the checks on work that is known to be sound, to tell whether they or the agent's work are at fault.
    RunControl(ControlRequest),
    /// For a regrade of work that was graded in the agent's own worker: run the checks of that time on its saved files.
    RerunLiveChecks,
    /// The work has not passed, and its agent gets another turn.
    NextRound(Ruling),
    /// The attempt is over.
    End(Ruling),
}

/// Rules on an attempt whose agent is no longer working.
pub fn decide(evidence: &Evidence) -> Decision {
    let no_verdict = reason_not_to_grade(evidence);
    if let Some(error) = &evidence.save_error {
        // An agent that has had its turn is not run again, since `labctl down` can still grade what it made.
        let retry = no_verdict.and_then(|no_verdict| no_verdict.retry(&evidence.terms));
        let unsaved = NoVerdict::infrastructure(DecidingRule::Unsaved, error, Trouble::Worker);
        return Decision::End(Ruling { retry, ..ruling_without_verdict(evidence, unsaved) });
    }
    match no_verdict {
        Some(no_verdict) => Decision::End(ruling_without_verdict(evidence, no_verdict)),
        None => decide_on_work(evidence, evidence.turn_cause().unwrap_or(Cause::Completed)),
    }
}

/// Rules again on an attempt that awaited passing work, given `passed`, a run in which other work passed its checks.
/// `starter` is the run on the untouched starter, if there is one.
///
/// Returns the new ruling if it is a failure, and `None` if the old one stands. The old one also stands if the work
/// would get a further round, for which it has no worker.
pub fn reconsider(evidence: &mut Evidence, passed: &CheckRun, starter: Option<&CheckRun>) -> Option<Ruling> {
    let as_control = |run: &CheckRun| Control::Ran(Box::new(run.clone()));
    evidence.controls.passed_work = Some(as_control(passed));
    if evidence.controls.starter.is_none() {
        evidence.controls.starter = starter.map(as_control);
    }
    match decide(evidence) {
        Decision::End(ruling) if ruling.grade.verdict == Verdict::Fail => Some(ruling),
        _ => None,
    }
}

/// Why the work is not to be graded, if the attempt was cut off or the agent had no fair turn.
fn reason_not_to_grade(evidence: &Evidence) -> Option<NoVerdict> {
    if let Some(interruption) = evidence.interruption {
        return Some(NoVerdict::interrupted(interruption));
    }
    if let Some(fault) = &evidence.fault {
        return Some(NoVerdict::from_fault(fault));
    }
    match &evidence.turn {
        Some(turn) => turn.ending().no_verdict,
        None => Some(NoVerdict::interrupted(Interruption::Stopped)),
    }
}

/// Rules on the work of an agent that has had its turn, which ended with `turn_cause`.
fn decide_on_work(evidence: &Evidence, turn_cause: Cause) -> Decision {
    let terms = &evidence.terms;
    if terms.graded_in.is_none() {
        let grade = Grade { verdict: Verdict::None, cause: None, reason: None, criteria: Vec::new(), score: None };
        return Decision::End(ruling_with_grade(grade, DecidingRule::NothingToGrade, turn_cause));
    }
    let Some(run) = evidence.check_runs.last() else { return Decision::Grade };
    if let Some(no_verdict) = run.outside_trouble(terms.graded_in) {
        return Decision::End(ruling_without_verdict(evidence, no_verdict));
    }
    if run.was_slept_through() {
        if terms.graded_in == Some(GradedIn::NewWorker) && evidence.check_runs.len() <= MAX_FREE_SLEEPS as usize {
            return Decision::GradeAgain;
        }
        // Checks that have run in the agent's own worker cannot be repeated. With no retry to be had, the run stands.
        if terms.is_resumable {
            let no_verdict = sleep::excuse(run.slept_seconds, "the checks were running");
            return Decision::End(ruling_without_verdict(evidence, no_verdict));
        }
    }
    // A second run tells the work from an accident: work that brings a service down does so in any worker.
    let is_first_run = evidence.check_runs.iter().filter(|run| !run.was_slept_through()).count() == 1;
    if terms.graded_in == Some(GradedIn::NewWorker) && is_first_run && run.was_disturbed() {
        return Decision::GradeAgain;
    }
    if let Some(live) = &evidence.live_grading {
        let Some(rerun) = &live.rerun else { return Decision::RerunLiveChecks };
        if !live.is_reproduced_by(rerun) {
            let reason = format!("its live {} rested on more than the saved files, so it stands", live.verdict);
            let no_verdict =
                NoVerdict { rule: DecidingRule::LiveNotReproduced, cause: Cause::CheckError, reason, trouble: None };
            return Decision::End(ruling_without_verdict(evidence, no_verdict));
        }
    }
    decide_on_run(evidence, run, turn_cause)
}

/// Rules on `run`, the run of the checks that counts.
fn decide_on_run(evidence: &Evidence, run: &CheckRun, turn_cause: Cause) -> Decision {
    let judged = if evidence.terms.is_solution {
        Ok(judge::judge_solution(run))
    } else if evidence.terms.replays_pass {
        judge::judge_replayed_pass(run, &evidence.controls)
    } else {
        judge::judge_work(run, &evidence.controls)
    };
    let judgement = match judged {
        Ok(judgement) => judgement,
        Err(request) => return Decision::RunControl(request),
    };
    let Judgement { verdict, rule, reason, awaits_passing_work } = judgement;
    let grade = Grade {
        verdict,
        cause: if verdict == Verdict::None { Some(Cause::CheckError) } else { None },
        reason: if verdict == Verdict::Pass { None } else { reason_for_not_passing(evidence, run, reason) },
        criteria: run.criteria(),
        score: if verdict == Verdict::None { None } else { run.score() },
    };
    let ruling = Ruling { awaits_passing_work, ..ruling_with_grade(grade, rule, turn_cause) };
    // Work that may be ruled a failure later gets its next round at once, since the worker will be gone by then.
    let may_have_failed = verdict == Verdict::Fail || (verdict == Verdict::None && awaits_passing_work);
    if may_have_failed && evidence.has_rounds_left() {
        return Decision::NextRound(ruling);
    }
    Decision::End(ruling)
}

/// The judgement's own reason or else the best other explanation, followed by any failures of services.
fn reason_for_not_passing(evidence: &Evidence, run: &CheckRun, judged_reason: Option<String>) -> Option<String> {
    let caveat = evidence.live_grading.as_ref().and_then(LiveGrading::caveat);
    let reason = judged_reason.or(caveat).or_else(|| load_output(run));
    run.with_service_failures(reason)
}

/// The end of what the stack's `load` command printed, if that is more than one line. It often explains a failure.
fn load_output(run: &CheckRun) -> Option<String> {
    let load = run.load.as_ref().filter(|load| load.output.lines().count() > 1)?;
    Some(last_lines(&load.output, 5))
}

/// A ruling on the work itself, which is never followed by a retry.
fn ruling_with_grade(grade: Grade, rule: DecidingRule, turn_cause: Cause) -> Ruling {
    let cause = grade.cause.unwrap_or(turn_cause);
    Ruling { grade, cause, rule, retry: None, trouble: None, awaits_passing_work: false }
}

fn ruling_without_verdict(evidence: &Evidence, mut no_verdict: NoVerdict) -> Ruling {
    // A worker that failed across a sleep, as by a health check or a lost connection, says nothing about its stack.
    let is_worker_fault = matches!(no_verdict.rule, DecidingRule::Fault | DecidingRule::OutsideInterference);
    if is_worker_fault && sleep::may_break_things(evidence.slept_seconds) {
        no_verdict.trouble = Some(Trouble::ThisMachine);
    }
    let retry = no_verdict.retry(&evidence.terms);
    let NoVerdict { rule, cause, reason, trouble } = no_verdict;
    // What the checks had printed stays on record, though it does not count.
    let criteria = evidence.check_runs.last().map(CheckRun::criteria).unwrap_or_default();
    let grade = Grade { verdict: Verdict::None, cause: Some(cause), reason: Some(reason), criteria, score: None };
    Ruling { grade, cause, rule, retry, trouble, awaits_passing_work: false }
}
