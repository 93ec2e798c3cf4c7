//! Sums up a set of trials as a pass rate, with typical time, tokens and cost.
//!
//! A trial may take several attempts. Only its final one counts, and only if that has a verdict. Every other attempt is
//! "left out", and is reported beside the rate by its cause.

use crate::ledger::AttemptResult;
use crate::model::{Cause, Verdict};
use crate::statistics::{Bounds, Estimate, Spread, Tally};
use serde::Serialize;
use std::collections::BTreeMap;

/// The running totals for a set of trials, to which outcomes are added one at a time.
#[derive(Clone, Default)]
pub struct Sample {
    pub tally: Tally,
    /// How many trials have ended with no verdict, or have not ended.
    pub no_verdict: u32,
    aided_passes: u32,
    /// Whether the checks gave any graded trial a score.
    has_scores: bool,
    /// The sum over the graded trials. One without a score adds 1 if it passed.
    score_sum: f64,
    /// The agent's time in each graded trial for which it is known; likewise `tokens` and `costs`.
    seconds: Vec<f64>,
    tokens: Vec<f64>,
    costs: Vec<f64>,
    /// How many attempts were left out for each reason.
    left_out: BTreeMap<LeftOutReason, u32>,
}

/// The figures that are reported for a [`Sample`].
#[derive(Debug, Serialize)]
pub struct Figures {
    #[serde(flatten)]
    pub tally: Tally,
    /// The pass rate. `None` if no trial has a verdict.
    pub rate: Option<Estimate>,
    /// The mean over the graded trials, where one without a score counts as 1 or 0. `None` if none has a score.
    pub mean_score: Option<f64>,
    /// `None` if every trial has a verdict.
    pub bounds: Option<Bounds>,
    /// How many of the passes came after the agent had help.
    pub aided_passes: u32,
    /// The agent's time, over the graded trials for which it is known; likewise `tokens` and `cost`.
    pub seconds: Option<Spread>,
    pub tokens: Option<Spread>,
    pub cost: Option<Spread>,
    pub left_out: Vec<LeftOut>,
}

/// How many attempts count as neither a pass nor a failure, for one reason.
#[derive(Debug, Serialize)]
pub struct LeftOut {
    #[serde(flatten)]
    pub reason: LeftOutReason,
    pub attempts: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct LeftOutReason {
    pub cause: Cause,
    /// Whether the trial got another attempt, or is waiting for one.
    pub retried: bool,
    /// Whether the operator took the verdict away.
    pub overridden: bool,
}

/// Whether an attempt counts towards a pass rate.
pub fn is_graded(outcome: &AttemptResult) -> bool {
    outcome.is_final && outcome.verdict != Verdict::None
}

impl Sample {
    /// One sample that holds the trials of all of `samples`.
    pub fn pooled<'a>(samples: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut total = Self::default();
        for sample in samples {
            total.tally = total.tally.plus(sample.tally);
            total.no_verdict += sample.no_verdict;
            total.aided_passes += sample.aided_passes;
            total.has_scores |= sample.has_scores;
            total.score_sum += sample.score_sum;
            total.seconds.extend(&sample.seconds);
            total.tokens.extend(&sample.tokens);
            total.costs.extend(&sample.costs);
            for (reason, attempts) in &sample.left_out {
                *total.left_out.entry(*reason).or_default() += attempts;
            }
        }
        total
    }

    pub fn add(&mut self, outcome: &AttemptResult) {
        if is_graded(outcome) {
            self.add_graded(outcome);
        } else {
            self.add_left_out(outcome);
        }
    }

    fn add_graded(&mut self, outcome: &AttemptResult) {
        let has_passed = outcome.verdict == Verdict::Pass;
        self.tally.add(has_passed);
        self.aided_passes += u32::from(has_passed && outcome.aided);
        self.has_scores |= outcome.score.is_some();
        self.score_sum += outcome.score.unwrap_or(if outcome.verdict == Verdict::Pass { 1.0 } else { 0.0 });
        if let Some(seconds) = outcome.agent_seconds {
            self.seconds.push(seconds);
        }
        if let Some(cost) = outcome.cost() {
            self.costs.push(cost);
        }
        if let Some(tokens) = outcome.report.as_ref().and_then(|report| report.tokens) {
            self.tokens.push(tokens.total() as f64);
        }
    }

    fn add_left_out(&mut self, outcome: &AttemptResult) {
        if outcome.is_final {
            self.no_verdict += 1;
        }
        let reason = LeftOutReason {
            cause: outcome.cause,
            retried: !outcome.is_final,
            overridden: outcome.is_final && outcome.overridden,
        };
        *self.left_out.entry(reason).or_default() += 1;
    }

    /// How many attempts were followed by another at the same trial.
    pub fn retried(&self) -> u32 {
        self.left_out.iter().filter(|(reason, _)| reason.retried).map(|(_, attempts)| attempts).sum()
    }

    /// How far the trials with no verdict could move the pass rate. `None` if there are none.
    pub fn bounds(&self) -> Option<Bounds> {
        self.tally.bounds(self.no_verdict)
    }

    pub fn figures(self) -> Figures {
        Figures {
            tally: self.tally,
            rate: self.tally.estimate(),
            mean_score: self.has_scores.then(|| self.score_sum / f64::from(self.tally.graded)),
            bounds: self.bounds(),
            aided_passes: self.aided_passes,
            seconds: Spread::of(self.seconds),
            tokens: Spread::of(self.tokens),
            cost: Spread::of(self.costs),
            left_out: self.left_out.into_iter().map(|(reason, attempts)| LeftOut { reason, attempts }).collect(),
        }
    }
}

impl Figures {
    /// Lists the attempts that were left out, as in "2 provider (retried), 1 check-error".
    pub fn left_out_text(&self) -> String {
        self.left_out.iter().map(LeftOut::describe).collect::<Vec<_>>().join(", ")
    }
}

impl LeftOut {
    fn describe(&self) -> String {
        let Self { reason, attempts } = self;
        if reason.overridden {
            format!("{attempts} overridden")
        } else if reason.retried {
            format!("{attempts} {} (retried)", reason.cause)
        } else {
            format!("{attempts} {}", reason.cause)
        }
    }
}
