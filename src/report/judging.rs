//! Judges the two sides of a comparison by the test that suits how their batches were run.

use super::headline::figures;
use super::side::ComparisonSide;
use crate::diagnostic::{Error, Result};
use crate::lab::BatchSettings;
use crate::ledger::Ledger;
use crate::model::counted;
use crate::statistics::{Assessment, Conclusion, Design, Measure, SidesJudged, Tally, TrialOutcome, TrialProgress};
use serde::Serialize;

pub struct JudgedComparison {
    pub judged: SidesJudged,
    /// `None` unless either side's agents could have more than one round.
    pub first_round: Option<FirstRound>,
    pub warnings: Vec<String>,
}

/// The passes that needed no further round.
#[derive(Debug, Serialize)]
pub struct FirstRound {
    pub a: Tally,
    pub b: Tally,
    #[serde(flatten)]
    pub assessment: Assessment,
    /// All of it in words.
    pub text: String,
}

impl JudgedComparison {
    /// Uses only the trials of `assignments`. With no `measure`, it is that of side B's batch.
    pub fn of(
        ledger: &Ledger,
        sides: [&ComparisonSide; 2],
        assignments: &[&String],
        measure: Option<Measure>,
    ) -> Result<Self> {
        let [a, b] = sides;
        let settings = [ledger.batch(&a.batch)?.read_settings()?, ledger.batch(&b.batch)?.read_settings()?];
        let trials = [a.read_trials(ledger, assignments)?, b.read_trials(ledger, assignments)?];
        let measure = measure.unwrap_or(settings[1].policy.measure);
        let design = design_for(sides, &settings);
        let judged = SidesJudged::of(&trials[0], &trials[1], measure, design);

        let mut warnings = Vec::new();
        for ((side, settings), trials) in sides.iter().zip(&settings).zip(&trials) {
            warnings.extend(unknown_values_warning(side, trials, measure)?);
            warnings.extend(settings.policy.uncovered_look_warning(&side.batch));
        }
        warnings.dedup();
        if !measure.is_pass() && judged.conclusion() == Conclusion::Better && judged.by_passes.effect.value < 0.0 {
            warnings.push(format!("`{}` has also passed less often, though that may be chance", b.name));
        }
        let has_rounds = settings.iter().any(|settings| settings.policy.rounds > 1);
        Ok(Self { judged, first_round: has_rounds.then(|| FirstRound::of(&trials, design)), warnings })
    }
}

impl FirstRound {
    fn of(trials: &[Vec<TrialOutcome>; 2], design: Design) -> Self {
        let [a, b] = trials.each_ref().map(|side| Vec::from_iter(side.iter().map(TrialOutcome::after_first_round)));
        let tally =
            |side: &[TrialOutcome]| Tally::new(count(side, TrialProgress::Passed), count(side, TrialProgress::Failed));
        let assessment = Assessment::of(&a, &b, Measure::Pass, design);
        let [a, b] = [tally(&a), tally(&b)];
        let text = format!(
            "Passed in the first round: {}/{} against the baseline's {}/{} ({}). {}",
            b.pass,
            b.graded,
            a.pass,
            a.graded,
            assessment.conclusion,
            figures(&assessment, Measure::Pass)
        );
        Self { a, b, assessment, text }
    }
}

fn count(trials: &[TrialOutcome], progress: TrialProgress) -> u32 {
    trials.iter().filter(|trial| trial.progress == progress).count() as u32
}

/// Sequential if either side's batch is. A comparison that the batch did not plan is one of all that it allows.
fn design_for([a, b]: [&ComparisonSide; 2], settings: &[BatchSettings; 2]) -> Design {
    let variants = &settings[0].variants;
    let has_baseline = [a, b].iter().any(|side| side.variant.as_ref() == Some(&variants[0].variant));
    let count = variants.len() as u32;
    match settings.each_ref().map(BatchSettings::design) {
        [Design::Fixed, Design::Fixed] => Design::Fixed,
        _ if a.batch != b.batch => Design::Sequential { shares: 1 },
        [planned, _] if has_baseline => planned,
        _ => Design::Sequential { shares: count * (count - 1) / 2 },
    }
}

/// Fails if the side has passes and the measure is known for none, since only its failures would then be compared.
fn unknown_values_warning(side: &ComparisonSide, trials: &[TrialOutcome], measure: Measure) -> Result<Option<String>> {
    let is_unknown = |trial: &&TrialOutcome| trial.progress == TrialProgress::Passed && trial.score(measure).is_none();
    let unknown = trials.iter().filter(is_unknown).count();
    let name = &side.name;
    if unknown > 0 && unknown == count(trials, TrialProgress::Passed) as usize {
        return Err(Error::bad_input(format!(
            "`{name}` cannot be compared by {measure}, which none of its passes has"
        ))
        .hint(Measure::WHEN_KNOWN));
    }
    Ok((unknown > 0)
        .then(|| format!("`{name}` has {} of unknown {measure}, left out", counted(unknown, "passed trial"))))
}
