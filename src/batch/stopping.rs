//! Applies the rule of `--until-clear`: once a variant's comparison with the first is decided, its trials are skipped.

use crate::attempt::BatchContext;
use crate::diagnostic::Result;
use crate::lab::BatchSettings;
use crate::ledger::Ledger;
use crate::model::{BatchId, ProgressEvent, counted};
use crate::statistics::{Conclusion, SidesJudged, TrialOutcome};
use serde::Serialize;
use std::collections::HashMap;

/// How one variant stands against the batch's first.
#[derive(Debug, Serialize)]
pub struct VariantStanding {
    pub variant: String,
    pub conclusion: Conclusion,
    /// The assignments in which it is shown to be worse.
    pub broken: Vec<String>,
    /// Whether it needs no more trials.
    #[serde(skip)]
    pub is_clear: bool,
}

/// Judges each later variant against the first, by the batch's own measure and design.
pub fn judge_variants(
    ledger: &Ledger,
    batch: &BatchId,
    settings: &BatchSettings,
) -> Result<Vec<(String, SidesJudged)>> {
    let mut trials = HashMap::<String, Vec<TrialOutcome>>::new();
    for trial in ledger.trial_outcomes(batch)? {
        trials.entry(trial.variant.clone()).or_default().push(trial);
    }
    let trials_of = |index: usize| trials.get(&settings.variants[index].variant).map_or(&[][..], Vec::as_slice);
    let judge = |index: usize| {
        let judged = SidesJudged::of(trials_of(0), trials_of(index), settings.policy.measure, settings.design());
        (settings.variants[index].variant.clone(), judged)
    };
    Ok((1..settings.variants.len()).map(judge).collect())
}

/// The standing of each later variant. Empty unless the batch runs until it is clear.
pub fn variant_standings(ledger: &Ledger, batch: &BatchId, settings: &BatchSettings) -> Result<Vec<VariantStanding>> {
    if !settings.policy.until_clear {
        return Ok(Vec::new());
    }
    let standing = |(variant, judged): (String, SidesJudged)| VariantStanding {
        variant,
        conclusion: judged.conclusion(),
        broken: judged.broken(),
        is_clear: judged.by_measure.is_clear,
    };
    Ok(judge_variants(ledger, batch, settings)?.into_iter().map(standing).collect())
}

/// Skips the trials of each variant that is clear, and those of the first variant once all are.
pub fn skip_unneeded_trials(context: &BatchContext, settings: &BatchSettings) -> Result<()> {
    let BatchContext { ledger, batch, .. } = context;
    let standings = variant_standings(ledger, batch, settings)?;
    let baseline = &settings.variants[0].variant;
    for VariantStanding { variant, conclusion, .. } in standings.iter().filter(|standing| standing.is_clear) {
        let skipped = ledger.skip_trials(batch, variant)?;
        if skipped > 0 {
            let trials = counted(skipped, "trial");
            let note = format!("`{variant}` against `{baseline}` is clear ({conclusion}), so it skips {trials}");
            context.observer.observe(ProgressEvent::Note(&note));
        }
    }
    if !standings.is_empty() && standings.iter().all(|standing| standing.is_clear) {
        ledger.skip_trials(batch, baseline)?;
    }
    Ok(())
}
