//! Decides whether a batch as a whole goes on, pauses or stops. It does no I/O.
//!
//! The scheduler asks on each pass of its loop. A condition, below, is one assignment under one variant.

use super::condition_status::ConditionStatus;
use crate::model::Dollars;
use std::collections::BTreeSet;
use std::fmt;

/// The facts about a batch at one moment that the decision rests on.
#[derive(Default)]
pub struct BatchSituation {
    /// Whether the time given to `--until` has come.
    pub is_past_deadline: bool,
    /// The batch's budget, if that is spent.
    pub spent_budget: Option<Dollars>,
    /// What keeps every worker from starting, such as an outage or a full disk, in words for the operator.
    pub obstacle: Option<String>,
    /// The status of each condition that has trials left. It may be left empty when all are ready.
    pub statuses: Vec<ConditionStatus>,
}

/// What the scheduler is to do. The texts are reasons, in words for the operator.
#[derive(Clone, Debug, PartialEq)]
pub enum NextAction {
    /// Start attempts of the conditions that are ready. Others may be paused, for these reasons.
    Proceed { pause_reasons: BTreeSet<String> },
    /// No condition is ready, but tests of whether a fault has passed may start.
    OnlyTest(String),
    /// Start nothing at all for the time being.
    Pause(String),
    /// Start nothing more.
    Stop(StopReason),
}

/// Why a batch starts no more attempts, although it may have trials left.
#[derive(Clone, Debug, PartialEq)]
pub enum StopReason {
    /// By `labctl cancel`.
    Cancelled,
    /// By Ctrl-C or another signal.
    Interrupted,
    Deadline,
    /// This budget is spent.
    Budget(Dollars),
    /// labctl's own files in the lab are damaged, have moved or cannot be written. The text says which.
    LabFiles(String),
    /// Only trials of stopped conditions are left. The text says why those were stopped.
    AllStopped(String),
}

impl fmt::Display for StopReason {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cancelled => formatter.write_str("cancelled"),
            Self::Interrupted => formatter.write_str("interrupted"),
            Self::Deadline => formatter.write_str("the time given to --until has come"),
            Self::Budget(budget) => write!(formatter, "the batch has spent its budget of {budget}"),
            Self::LabFiles(reasons) | Self::AllStopped(reasons) => formatter.write_str(reasons),
        }
    }
}

/// A reason to stop comes before a reason to pause, so that no pause outlasts `--until` or the budget.
pub fn decide(situation: &BatchSituation) -> NextAction {
    if situation.is_past_deadline {
        return NextAction::Stop(StopReason::Deadline);
    }
    if let Some(budget) = situation.spent_budget {
        return NextAction::Stop(StopReason::Budget(budget));
    }
    let mut can_proceed = situation.statuses.is_empty();
    let mut pause_reasons = BTreeSet::new();
    let mut stop_reasons = BTreeSet::new();
    for status in &situation.statuses {
        match status {
            ConditionStatus::Ready | ConditionStatus::AwaitsImages | ConditionStatus::AwaitsControl => {
                can_proceed = true
            }
            ConditionStatus::Paused(reason) | ConditionStatus::MayTestProvider(reason) => {
                pause_reasons.insert(reason.clone());
            }
            // The program's output was shown when the condition was stopped.
            ConditionStatus::Stopped(stop) => {
                stop_reasons.insert(stop.summary().to_owned());
            }
        }
    }
    if !can_proceed && pause_reasons.is_empty() {
        NextAction::Stop(StopReason::AllStopped(join(stop_reasons)))
    } else if let Some(obstacle) = &situation.obstacle {
        NextAction::Pause(obstacle.clone())
    } else if can_proceed {
        NextAction::Proceed { pause_reasons }
    } else {
        NextAction::OnlyTest(join(pause_reasons))
    }
}

fn join(reasons: BTreeSet<String>) -> String {
    Vec::from_iter(reasons).join("; ")
}

#[cfg(test)]
mod tests {
    use super::super::condition_status::ConditionStop;
    use super::*;

    fn situation_with(statuses: &[ConditionStatus]) -> BatchSituation {
        BatchSituation { statuses: statuses.into(), ..BatchSituation::default() }
    }

    fn proceed(reasons: &[&str]) -> NextAction {
        NextAction::Proceed { pause_reasons: reasons.iter().map(|text| (*text).into()).collect() }
    }

    #[test]
    fn a_batch_pauses_or_stops_only_when_none_of_its_conditions_can_go_on() {
        let paused = ConditionStatus::Paused("p".into());
        let may_test = ConditionStatus::MayTestProvider("p".into());
        let stopped = ConditionStatus::Stopped(ConditionStop::from_reason("s:\nits output"));
        for (statuses, expected) in [
            (vec![], proceed(&[])),
            (vec![ConditionStatus::Ready, paused.clone(), stopped.clone()], proceed(&["p"])),
            (vec![ConditionStatus::AwaitsControl, stopped.clone()], proceed(&[])),
            (vec![may_test, paused.clone(), stopped.clone()], NextAction::OnlyTest("p".into())),
            (vec![stopped.clone(), stopped], NextAction::Stop(StopReason::AllStopped("s".into()))),
        ] {
            assert_eq!(decide(&situation_with(&statuses)), expected, "{statuses:?}");
        }
    }

    #[test]
    fn no_pause_outlasts_a_deadline_or_the_budget() {
        let paused = || BatchSituation {
            obstacle: Some("no engine".into()),
            ..situation_with(&[ConditionStatus::Paused("quota".into())])
        };
        assert_eq!(decide(&paused()), NextAction::Pause("no engine".into()));
        for (situation, reason) in [
            (BatchSituation { is_past_deadline: true, ..paused() }, StopReason::Deadline),
            (BatchSituation { spent_budget: Some(Dollars(2.0)), ..paused() }, StopReason::Budget(Dollars(2.0))),
        ] {
            assert_eq!(decide(&situation), NextAction::Stop(reason));
        }
    }
}
