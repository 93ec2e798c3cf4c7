//! Estimates what a batch will take from what earlier ones took, for `--dry-run`.

use super::BatchDraft;
use crate::diagnostic::Result;
use crate::ledger::{Ledger, Likeness, PastTrials, Trial};
use crate::statistics::{Design, MIN_CONFIRMING_PAIRS, pairs_to_decide};
use serde::Serialize;
use std::collections::HashMap;

/// What some trials are expected to take.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Expected {
    pub trials: u32,
    /// By the clock, with all the workers busy. `None` if no earlier trial had one of the agents; likewise `cost`.
    pub seconds: Option<f64>,
    pub cost: Option<f64>,
}

/// What earlier trials say of each of a batch's conditions, by assignment and variant.
pub struct Forecast<'a> {
    draft: &'a BatchDraft,
    conditions: HashMap<(Option<String>, String), ConditionHistory>,
}

struct ConditionHistory {
    nearest: Option<PastTrials>,
    /// Known only from trials of a variant of the same name.
    pass_rate: Option<f64>,
}

impl Expected {
    pub const NOTHING: Self = Self { trials: 0, seconds: Some(0.0), cost: Some(0.0) };

    pub fn plus(self, other: Self) -> Self {
        let sum = |own: Option<f64>, other: Option<f64>| Some(own? + other?);
        Self {
            trials: self.trials + other.trials,
            seconds: sum(self.seconds, other.seconds),
            cost: sum(self.cost, other.cost),
        }
    }
}

impl<'a> Forecast<'a> {
    pub fn of(ledger: &Ledger, draft: &'a BatchDraft) -> Result<Self> {
        let mut conditions = HashMap::new();
        for trial in draft.trials() {
            let key = (trial.assignment.clone(), trial.variant.clone());
            if conditions.contains_key(&key) {
                continue;
            }
            let mut nearest = ledger.past_trials(draft.kind, &trial, Likeness::AssignmentAndVariant)?;
            let pass_rate = nearest.map(|past| past.pass_rate);
            for likeness in [Likeness::Assignment, Likeness::OnlyAgent] {
                if nearest.is_none() {
                    nearest = ledger.past_trials(draft.kind, &trial, likeness)?;
                }
            }
            conditions.insert(key, ConditionHistory { nearest, pass_rate });
        }
        Ok(Self { draft, conditions })
    }

    /// What the earlier trials took that are most like this one.
    pub fn for_trial(&self, trial: &Trial) -> Option<PastTrials> {
        self.conditions.get(&(trial.assignment.clone(), trial.variant.clone()))?.nearest
    }

    /// For the batch's first so many repeats.
    pub fn for_repeats(&self, repeats: u32) -> Expected {
        let mut sum = Expected::NOTHING;
        let mut longest: f64 = 0.0;
        for trial in self.draft.trials().filter(|trial| trial.repeat <= repeats) {
            let past = self.for_trial(&trial);
            longest = longest.max(past.map_or(0.0, |past| past.seconds));
            sum = sum.plus(Expected {
                trials: 1,
                seconds: past.map(|past| past.seconds),
                cost: past.and_then(|past| past.cost),
            });
        }
        let workers = f64::from(self.draft.settings.workers);
        Expected { seconds: sum.seconds.map(|seconds| (seconds / workers).max(longest)), ..sum }
    }

    /// The repeats after which the batch is clear if one side wins every pair. `None` if it has fewer.
    pub fn fewest_repeats(&self) -> Option<u32> {
        self.repeats_to_decide(1.0, 0.0)
    }

    /// The repeats after which every comparison of passes is clear, if each variant passes as it has before. `None` if
    /// some rate is unknown.
    pub fn likely_repeats(&self) -> Option<u32> {
        let settings = &self.draft.settings;
        let (first, later) = settings.variants.split_first().filter(|_| settings.policy.measure.is_pass())?;
        let mut most = 0;
        for other in later {
            let (mut won, mut lost) = (0.0, 0.0);
            for assignment in &first.assignments {
                let rate =
                    |variant: &String| self.conditions.get(&(Some(assignment.clone()), variant.clone()))?.pass_rate;
                let (a, b) = (rate(&first.variant)?, rate(&other.variant)?);
                won += b * (1.0 - a) / first.assignments.len() as f64;
                lost += a * (1.0 - b) / first.assignments.len() as f64;
            }
            most = most.max(self.repeats_to_decide(won, lost).unwrap_or(settings.repeat));
        }
        Some(most)
    }

    fn repeats_to_decide(&self, share_won: f64, share_lost: f64) -> Option<u32> {
        let settings = &self.draft.settings;
        let assignments = settings.variants[0].assignments.len() as u32;
        let (shares, fewest) = match settings.design() {
            Design::Fixed => return None,
            Design::Confirming { shares } if assignments > 1 => (shares, MIN_CONFIRMING_PAIRS),
            Design::Sequential { shares } | Design::Confirming { shares } => (shares, 1),
        };
        let pairs = pairs_to_decide(share_won, share_lost, shares, settings.repeat * assignments)?;
        Some(pairs.div_ceil(assignments).max(fewest)).filter(|repeats| *repeats <= settings.repeat)
    }
}
