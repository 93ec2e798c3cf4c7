//! Pairs two sides' trials by assignment and repeat, in the plan's order.
//!
//! The order of finishing would not do, since failures may finish sooner than passes.

use super::{Measure, TrialOutcome, TrialProgress};
use serde::Serialize;
use std::collections::BTreeMap;

/// One trial of side A and one of side B, at the same assignment and repeat.
pub struct TrialPair<'a> {
    pub assignment: &'a str,
    /// A's score and B's, of which less is better. `None` unless both have one.
    pub scores: Option<[f64; 2]>,
}

/// How some pairs have turned out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct PairCounts {
    /// Those in which B did better than A.
    pub won: u32,
    pub lost: u32,
    pub tied: u32,
    /// Those in which a trial has no verdict, or no known value.
    pub left_out: u32,
}

impl TrialPair<'_> {
    /// The pair as it stands if all passes are equal.
    pub fn by_passes(&self) -> Self {
        let scores = self.scores.map(|scores| scores.map(|score| if score.is_finite() { 1.0 } else { score }));
        Self { scores, ..*self }
    }
}

impl PairCounts {
    pub fn add(&mut self, pair: &TrialPair) {
        match pair.scores {
            None => self.left_out += 1,
            Some([a, b]) if b < a => self.won += 1,
            Some([a, b]) if b > a => self.lost += 1,
            Some(_) => self.tied += 1,
        }
    }

    /// How many are not left out.
    pub fn total(self) -> u32 {
        self.won + self.lost + self.tied
    }
}

/// The pairs of each repeat, up to the first repeat in which some trial has not ended.
pub fn whole_repeats<'a>(a: &'a [TrialOutcome], b: &'a [TrialOutcome], measure: Measure) -> Vec<Vec<TrialPair<'a>>> {
    // A side that pools variants has several trials in one place.
    let mut places = BTreeMap::<u32, BTreeMap<&str, [Vec<&TrialOutcome>; 2]>>::new();
    for (side, trials) in [a, b].into_iter().enumerate() {
        for trial in trials {
            places.entry(trial.repeat).or_default().entry(&trial.assignment).or_default()[side].push(trial);
        }
    }
    let mut repeats = Vec::new();
    for assignments in places.into_values() {
        let mut pairs = Vec::new();
        for (assignment, [of_a, of_b]) in assignments {
            for (a, b) in of_a.into_iter().zip(of_b) {
                if [a.progress, b.progress].contains(&TrialProgress::NotEnded) {
                    return repeats;
                }
                pairs.push(TrialPair { assignment, scores: a.score(measure).zip(b.score(measure)).map(Into::into) });
            }
        }
        repeats.push(pairs);
    }
    repeats
}
