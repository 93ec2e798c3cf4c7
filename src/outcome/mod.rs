//! The ruling: one pure function from an attempt's evidence to its verdict, its cause and the next step.
//!
//! No other module decides what counts. `docs/ruling.md` states the rules for operators.

mod checks;
mod control;
mod describe;
mod evidence;
mod live;
mod provider;
mod rule;
mod services;
#[cfg(test)]
mod tests;
mod turn;

pub use checks::{CheckRun, CommandEnd, LoadRun, Tap};
pub use control::{ChecksHealth, Control, ControlRequest, ControlWork, Controls};
pub use describe::Observation;
pub use evidence::{Evidence, Fault, GradedIn, Interruption, Terms};
pub use live::LiveGrading;
pub use provider::{ModelTraffic, ProbeAnswer};
pub use rule::Rule;
pub use services::{FailureKind, Interference, OutsideAct, ServiceFailure, ServiceReport, ServiceRole};
pub use turn::{Limit, TurnEvidence};

use crate::diagnostic::last_lines;
use crate::model::{Cause, Grade, Verdict};
use std::fmt::Display;
use std::time::Duration;

const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);

/// What follows from the evidence so far.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// Run the checks on the work.
    Grade,
    /// Run them once more in a new worker. The run before stays on record and does not count.
    GradeAgain,
    RunControl(ControlRequest),
    /// Run the checks that graded the work live on its saved files.
    RerunLiveChecks,
    /// The work has not passed, and its agent gets another turn.
    NextRound(Ruling),
    End(Ruling),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ruling {
    pub grade: Grade,
    /// Why there is no verdict, or else how the agent's turn ended.
    pub cause: Cause,
    pub rule: Rule,
    /// `None` if this attempt is the trial's last.
    pub retry: Option<Retry>,
    pub trouble: Option<Trouble>,
    /// Whether this is to be ruled again once some work has passed the same checks.
    pub awaits_passing_work: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    pub after: Duration,
    /// Whether it uses up one of the trial's `retries`.
    pub is_counted: bool,
}

/// What was at fault, which tells the batch what to hold back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// The engine, or one of several hosts, stopped answering.
    Outage,
    /// A worker did not start or was harmed, or labctl itself failed.
    Worker,
    AgentNeverStarted,
    /// The provider failed in a way that may pass.
    Provider,
    /// The provider's quota is spent for this long.
    Quota(Duration),
    /// The provider refuses every request, and only the operator can change that.
    Refused,
}

/// A reason why an attempt has no verdict.
#[derive(Clone, Debug)]
struct NoVerdict {
    rule: Rule,
    cause: Cause,
    reason: String,
    trouble: Option<Trouble>,
}

/// Rules on an attempt whose agent is no longer working.
pub fn decide(evidence: &Evidence) -> Decision {
    let ending = evidence.turn.as_ref().map(TurnEvidence::ending);
    let turn_cause = ending.as_ref().map(|ending| ending.cause);
    let excuse = match (evidence.interruption, &evidence.fault, ending) {
        (Some(interruption), ..) => Some(NoVerdict::interrupted(interruption)),
        (None, Some(fault), _) => Some(NoVerdict::of_fault(fault)),
        (None, None, Some(ending)) => ending.excuse,
        (None, None, None) => Some(NoVerdict::interrupted(Interruption::Stopped)),
    };
    if let Some(error) = &evidence.save_error {
        // An agent that has had its turn is not run again, since `down` can still grade what it made.
        let retry = excuse.and_then(|excuse| excuse.retry(&evidence.terms));
        let unsaved = NoVerdict::infrastructure(Rule::Unsaved, error, Trouble::Worker);
        return Decision::End(Ruling { retry, ..unsaved.ruling(evidence) });
    }
    match excuse {
        Some(excuse) => Decision::End(excuse.ruling(evidence)),
        None => decide_on_work(evidence, turn_cause.unwrap_or(Cause::Completed)),
    }
}

/// Rules on the work of an agent that has had its turn, which ended with `cause`.
fn decide_on_work(evidence: &Evidence, cause: Cause) -> Decision {
    let terms = &evidence.terms;
    let ruled = |grade: Grade, rule: Rule| Ruling {
        cause: grade.cause.unwrap_or(cause),
        grade,
        rule,
        retry: None,
        trouble: None,
        awaits_passing_work: false,
    };
    if terms.graded_in.is_none() {
        let grade = Grade { verdict: Verdict::None, cause: None, reason: None, criteria: Vec::new() };
        return Decision::End(ruled(grade, Rule::NothingToGrade));
    }
    let Some(run) = evidence.check_runs.last() else { return Decision::Grade };
    if let Some(trouble) = run.outside_trouble(terms.graded_in) {
        return Decision::End(trouble.ruling(evidence));
    }
    // Work that brings a service down does so in any worker, and an accident does not.
    if terms.graded_in == Some(GradedIn::NewWorker) && evidence.check_runs.len() == 1 && run.was_disturbed() {
        return Decision::GradeAgain;
    }
    if let Some(live) = &evidence.live_grading {
        let Some(rerun) = &live.rerun else { return Decision::RerunLiveChecks };
        if !live.is_reproduced_by(rerun) {
            let reason = format!("its live {} rested on more than the saved files, so it stands", live.verdict);
            let excuse = NoVerdict { rule: Rule::LiveNotReproduced, cause: Cause::CheckError, reason, trouble: None };
            return Decision::End(excuse.ruling(evidence));
        }
    }

    let judged =
        if terms.is_solution { Ok(control::judge_solution(run)) } else { control::judge(run, &evidence.controls) };
    let judgement = match judged {
        Ok(judgement) => judgement,
        Err(request) => return Decision::RunControl(request),
    };
    let verdict = judgement.verdict;
    let grade = Grade {
        verdict,
        cause: if verdict == Verdict::None { Some(Cause::CheckError) } else { None },
        reason: if verdict == Verdict::Pass {
            None
        } else {
            let caveat = evidence.live_grading.as_ref().and_then(LiveGrading::caveat);
            run.explain(judgement.reason.or(caveat).or_else(|| load_remarks(run)))
        },
        criteria: run.criteria(),
    };
    let ruling = Ruling { awaits_passing_work: judgement.awaits_passing_work, ..ruled(grade, judgement.rule) };
    // What may yet be ruled a failure gets its next round now, since the worker will be gone by then.
    let may_have_failed = verdict == Verdict::Fail || (verdict == Verdict::None && ruling.awaits_passing_work);
    if may_have_failed && evidence.has_rounds_left() {
        return Decision::NextRound(ruling);
    }
    Decision::End(ruling)
}

/// Rules again on an attempt that awaited passing work, now that `passed` has passed its checks.
///
/// `None` if the ruling stands. It does if the work would now get a further round, for which it has no worker.
pub fn reconsider(evidence: &mut Evidence, passed: &CheckRun, starter: Option<&CheckRun>) -> Option<Ruling> {
    let ran = |run: &CheckRun| Control::Ran(Box::new(run.clone()));
    evidence.controls.passed_work = Some(ran(passed));
    if evidence.controls.starter.is_none() {
        evidence.controls.starter = starter.map(ran);
    }
    match decide(evidence) {
        Decision::End(ruling) if ruling.grade.verdict == Verdict::Fail => Some(ruling),
        _ => None,
    }
}

/// A load that succeeds with more to say than "done" often explains a failure.
fn load_remarks(run: &CheckRun) -> Option<String> {
    let load = run.load.as_ref().filter(|load| load.output.lines().count() > 1)?;
    Some(last_lines(&load.output, 5))
}

impl NoVerdict {
    fn infrastructure(rule: Rule, reason: impl Display, trouble: Trouble) -> Self {
        Self { rule, cause: Cause::Infrastructure, reason: reason.to_string(), trouble: Some(trouble) }
    }

    fn of_fault(fault: &Fault) -> Self {
        if fault.is_outage {
            return Self::infrastructure(Rule::EngineOutage, &fault.message, Trouble::Outage);
        }
        Self::infrastructure(Rule::Fault, &fault.message, Trouble::Worker)
    }

    fn interrupted(interruption: Interruption) -> Self {
        let (rule, cause, reason) = match interruption {
            Interruption::Stopped => {
                (Rule::Interrupted, Cause::Interrupted, "the batch was stopped before the attempt had a verdict")
            }
            Interruption::Cancelled => {
                (Rule::Cancelled, Cause::Cancelled, "the operator cancelled it, or replaced its worker")
            }
            Interruption::Discarded => (Rule::Cancelled, Cause::Cancelled, "the operator discarded the worker"),
        };
        Self { rule, cause, reason: reason.into(), trouble: None }
    }

    /// For a turn of which only the cause is on record.
    fn recorded(cause: Cause) -> Self {
        match cause {
            Cause::Interrupted => Self::interrupted(Interruption::Stopped),
            Cause::Cancelled => Self::interrupted(Interruption::Cancelled),
            Cause::Provider => {
                let reason = "the model's provider failed the agent".into();
                provider::provider_fault(Rule::ProviderUnavailable, reason, Trouble::Provider)
            }
            _ => Self::infrastructure(Rule::Fault, "the worker failed while the agent was working", Trouble::Worker),
        }
    }

    /// Only what was no fault of the agent's is tried again; retrying a bad grade would bias the experiment.
    fn retry(&self, terms: &Terms) -> Option<Retry> {
        let free = |after| Some(Retry { after, is_counted: false });
        match self.trouble {
            None if self.cause == Cause::Interrupted && terms.is_resumable => free(Duration::ZERO),
            None => None,
            Some(Trouble::Outage) if terms.is_resumable => free(FIRST_BACK_OFF),
            Some(Trouble::Quota(wait)) if terms.is_resumable => free(wait),
            Some(_) if terms.retries_used < terms.retries => {
                let after = FIRST_BACK_OFF.saturating_mul(1 << terms.retries_used.min(16)).min(LONGEST_BACK_OFF);
                Some(Retry { after, is_counted: true })
            }
            Some(_) => None,
        }
    }

    fn ruling(self, evidence: &Evidence) -> Ruling {
        // What the checks had printed stays on record, though it does not count.
        let criteria = evidence.check_runs.last().map(CheckRun::criteria).unwrap_or_default();
        Ruling {
            retry: self.retry(&evidence.terms),
            grade: Grade { verdict: Verdict::None, cause: Some(self.cause), reason: Some(self.reason), criteria },
            cause: self.cause,
            rule: self.rule,
            trouble: self.trouble,
            awaits_passing_work: false,
        }
    }
}
