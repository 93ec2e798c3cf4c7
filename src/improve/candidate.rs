//! One drafted change, and what the trials of each step say of it. Nothing here does I/O.

use super::patch::Patch;
use crate::model::{AttemptId, BatchId, FindingId};
use crate::statistics::{Conclusion, SidesJudged};
use serde::Serialize;

/// Held-out assignments that pass this often without a patch leave it too little to gain.
const CEILING: f64 = 0.9;
/// A patch may be behind there by less than this, as it often will be by chance.
const TOLERATED_GAP: f64 = 0.1;

#[derive(Debug, Serialize)]
pub struct Candidate {
    /// Also the name of its variant.
    pub name: String,
    /// The editor's attempt.
    pub attempt: AttemptId,
    /// What the editor says of it. Empty if it said nothing.
    pub summary: String,
    /// The findings that it answers, by the editor's word.
    pub answers: Vec<FindingId>,
    pub files: Vec<String>,
    /// New files of the editor's that no patch may add, and that this one therefore lacks.
    pub ignored: Vec<String>,
    pub fate: Fate,
    /// Why, in words that can follow its name and a colon.
    pub reason: String,
    /// The batches in which it was tried.
    pub screening: Option<BatchId>,
    pub confirmation: Option<BatchId>,
    pub held_out: Option<BatchId>,
    #[serde(skip)]
    pub patch: Patch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Fate {
    /// Nothing speaks against it so far, and it has not been confirmed.
    Untried,
    /// Its editor failed, and changed nothing.
    NoDraft,
    NoChange,
    Duplicate,
    Refused,
    /// It did no better than the current guidance when it was screened.
    NoGain,
    Breaks,
    NotConfirmed,
    /// It helps the assignments whose findings its editor saw, and is not shown to help those that were held out.
    HelpsOnlySeen,
    Accepted,
}

/// A fate that ends a candidate, with its reason.
type Rejection = (Fate, String);

impl Candidate {
    pub(super) fn new(name: String, attempt: AttemptId) -> Self {
        Self {
            name,
            attempt,
            summary: String::new(),
            answers: Vec::new(),
            files: Vec::new(),
            ignored: Vec::new(),
            fate: Fate::Untried,
            reason: "it was not tried on new trials".into(),
            screening: None,
            confirmation: None,
            held_out: None,
            patch: Patch::default(),
        }
    }

    pub(super) fn end(&mut self, fate: Fate, reason: String) {
        (self.fate, self.reason) = (fate, reason);
    }
}

/// How far the candidate is ahead. It is above zero only if it is.
pub fn lead(judged: &SidesJudged) -> f64 {
    let effect = judged.by_measure.effect.value;
    let lead = if judged.measure.is_pass() { effect } else { 1.0 - effect };
    if lead.is_nan() { 0.0 } else { lead }
}

/// Screening proves nothing. It only spares a confirmation for what is not even ahead.
pub fn after_screening(judged: &SidesJudged, assignments: &[String]) -> Option<Rejection> {
    harm(judged, assignments).or_else(|| {
        (lead(judged) <= 1e-9)
            .then(|| (Fate::NoGain, "it did no better than the current guidance when screened".into()))
    })
}

pub fn after_confirmation(judged: &SidesJudged, assignments: &[String]) -> Option<Rejection> {
    let reason = match judged.conclusion() {
        Conclusion::Alike => "new trials show that it makes no difference",
        _ => "new trials did not show that it helps",
    };
    harm(judged, assignments)
        .or_else(|| (judged.conclusion() != Conclusion::Better).then(|| (Fate::NotConfirmed, reason.into())))
}

/// `current_rate` is how often the held-out assignments passed without the patch.
pub fn after_held_out(judged: &SidesJudged, assignments: &[String], current_rate: f64) -> Option<Rejection> {
    let had_nothing_to_gain =
        judged.measure.is_pass() && current_rate >= CEILING && lead(judged) > 1e-9 - TOLERATED_GAP;
    let reason = if lead(judged) > 0.0 {
        "it helps the assignments that its editor saw, and is not shown to help the held-out ones"
    } else {
        "it helps only the assignments that its editor saw, and not the held-out ones"
    };
    let is_shown = judged.conclusion() == Conclusion::Better || had_nothing_to_gain;
    harm(judged, assignments).or_else(|| (!is_shown).then(|| (Fate::HelpsOnlySeen, reason.into())))
}

/// The rejection of a candidate that is worse in any of `assignments`, or may well be.
fn harm(judged: &SidesJudged, assignments: &[String]) -> Option<Rejection> {
    let list = |names: &[String]| Vec::from_iter(names.iter().map(|name| format!("`{name}`"))).join(", ");
    let reason = match (judged.broken(), judged.in_doubt(), judged.conclusion()) {
        (broken, ..) if !broken.is_empty() => format!("it breaks {}", list(&broken)),
        (_, _, Conclusion::Worse) if assignments.len() == 1 => format!("it breaks {}", list(assignments)),
        (_, _, Conclusion::Worse) => "it does worse than the current guidance".into(),
        (_, in_doubt, _) if !in_doubt.is_empty() && !judged.by_measure.is_clear => {
            format!("it may break {}", list(&in_doubt))
        }
        _ => return None,
    };
    Some((Fate::Breaks, reason))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::statistics::{Design, Measure, TrialOutcome, TrialProgress};

    /// Each assignment always passes or always fails, without the patch and with it.
    fn judged(assignments: &[[bool; 2]], repeats: u32) -> (SidesJudged, Vec<String>) {
        let names = Vec::from_iter((0..assignments.len()).map(|index| format!("a{index}")));
        let side = |side: usize| {
            let places =
                (1..=repeats).flat_map(|repeat| names.iter().zip(assignments).map(move |place| (repeat, place)));
            Vec::from_iter(places.map(|(repeat, (name, passes))| TrialOutcome {
                assignment: name.clone(),
                variant: String::new(),
                repeat,
                progress: if passes[side] { TrialProgress::Passed } else { TrialProgress::Failed },
                had_further_round: false,
                seconds: None,
                tokens: None,
                cost: None,
            }))
        };
        (SidesJudged::of(&side(0), &side(1), Measure::Pass, Design::Confirming { shares: 2 }), names)
    }

    const GAINS: [bool; 2] = [false, true];
    const LOSES: [bool; 2] = [true, false];

    #[test]
    fn a_confirmation_needs_a_gain_and_no_assignment_that_is_or_may_be_broken() {
        let fate = |assignments: &[[bool; 2]], repeats| {
            let (judged, names) = judged(assignments, repeats);
            after_confirmation(&judged, &names).map(|(fate, _)| fate)
        };
        assert_eq!(fate(&[GAINS], 9), None);
        assert_eq!(fate(&[GAINS], 8), Some(Fate::NotConfirmed));
        for repeats in [6, 20] {
            assert_eq!(fate(&[GAINS, GAINS, GAINS, GAINS, GAINS, LOSES], repeats), Some(Fate::Breaks));
        }
    }

    #[test]
    fn held_out_assignments_must_gain_unless_they_pass_already() {
        let fate = |passes: [bool; 2]| {
            let (judged, names) = judged(&[passes], 10);
            after_held_out(&judged, &names, f64::from(passes[0])).map(|(fate, _)| fate)
        };
        let expected = [None, None, Some(Fate::HelpsOnlySeen), Some(Fate::Breaks)];
        assert_eq!([GAINS, [true; 2], [false; 2], LOSES].map(fate), expected);
    }
}
