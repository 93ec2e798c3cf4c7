//! Works out an attempt's terms: how many retries and rounds it has, and in which worker its work is graded.

use super::{BatchContext, Condition};
use crate::agent::Agent;
use crate::lab::GradingMode;
use crate::ledger::Claim;
use crate::outcome::{GradedIn, Terms};

/// The terms of an attempt that is in `round`. One that has already ended gets no retry and no further round.
///
/// `claim` is this process's right to write the attempt. A regrade has none, and always uses a new worker.
pub fn of(context: &BatchContext, condition: &Condition, claim: Option<&Claim>, round: u32) -> Terms {
    let is_open = claim.is_some_and(|claim| !claim.has_ended);
    let graded_in = condition.grading().map(|grading| match (grading, claim) {
        (GradingMode::Fresh, _) | (_, None) => GradedIn::NewWorker,
        (GradingMode::Live | GradingMode::InPlace, Some(_)) => GradedIn::AgentsWorker,
    });
    Terms {
        retries: if is_open { context.policy.retries } else { 0 },
        retries_used: claim.map_or(0, |claim| claim.retries_used),
        earlier_sleeps: claim.map_or(0, |claim| claim.earlier_sleeps),
        is_resumable: context.can_resume && is_open,
        round,
        rounds: if is_open && condition.agent.definition().is_some() { context.policy.rounds } else { round },
        graded_in,
        is_solution: matches!(condition.agent, Agent::Reference),
        replays_pass: claim.is_some_and(|claim| claim.replays_pass),
    }
}
