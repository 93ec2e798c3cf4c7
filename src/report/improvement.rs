//! Gathers what an improvement has found, for its summary and for the page that goes with its patch.
//!
//! The template `pages/improvement.md` reads the result, and `labctl improve --json` prints it.

use super::{Comparison, ComparisonSide};
use crate::diagnostic::Result;
use crate::improve::{CURRENT, Candidate, ImprovementOutcome, ImprovementState, PatchFile};
use crate::lab::{ImprovementTerms, Lab};
use crate::ledger::Ledger;
use crate::model::{BatchId, counted};
use crate::statistics::Conclusion;
use serde::Serialize;
use std::path::PathBuf;

#[derive(Debug, Serialize)]
pub struct ImprovementReport {
    #[serde(flatten)]
    pub outcome: ImprovementOutcome,
    /// The result in a sentence or two, which is also what chat webhooks show.
    pub text: String,
    /// The name of the candidate that was accepted. The next three fields are about that one.
    pub accepted: Option<String>,
    pub confirmation: Option<Comparison>,
    pub held_out_test: Option<Comparison>,
    pub patches: Vec<WrittenPatch>,
    /// Why its gain may not carry over to other assignments, if nothing shows that it does.
    pub caveat: Option<&'static str>,
    /// The attempts in all the improvement's parts, and their known cost in dollars.
    pub attempts: usize,
    pub cost: Option<f64>,
    /// Where the page is written.
    pub page: PathBuf,
}

#[derive(Debug, Serialize)]
pub struct WrittenPatch {
    pub path: PathBuf,
    #[serde(flatten)]
    pub patch: PatchFile,
}

impl ImprovementReport {
    pub fn of(lab: &Lab, ledger: &Ledger, terms: &ImprovementTerms, outcome: ImprovementOutcome) -> Result<Self> {
        let folder = terms.out.clone().unwrap_or_else(|| lab.improvement_folder(&outcome.batch));
        let accepted = outcome.accepted();
        let compare = |batch_of: fn(&Candidate) -> Option<&BatchId>| {
            let Some((candidate, batch)) = accepted.zip(accepted.and_then(batch_of)) else { return Ok(None) };
            let [a, b] = [CURRENT, &candidate.name].map(|variant| ComparisonSide::of_variant(batch, variant));
            Comparison::of(lab, ledger, a, b, &[], None).map(Some)
        };
        let confirmation = compare(|candidate| candidate.confirmation.as_ref())?;
        let held_out_test = compare(|candidate| candidate.held_out.as_ref())?;
        let caveat = accepted.and(match &held_out_test {
            None => Some("No assignment was held out, so the gain may not carry over to others."),
            Some(test) if test.conclusion != Conclusion::Better => {
                Some("The held-out assignments pass with it and without, so the gain may not carry over to others.")
            }
            Some(_) => None,
        });
        let patches =
            accepted.map(|candidate| candidate.patch.for_repositories(lab, &terms.sources)).unwrap_or_default();
        let written = |(index, patch)| {
            let name = if index == 0 { "change.patch".into() } else { format!("change-{}.patch", index + 1) };
            WrittenPatch { path: folder.join(name), patch }
        };

        let (mut attempts, mut costs) = (0, Vec::new());
        for part in ledger.parts_of(&outcome.batch)? {
            attempts += ledger.files_of(std::slice::from_ref(&part))?.attempts.len();
            costs.extend(ledger.spent(&part)?);
        }
        Ok(Self {
            text: headline(&outcome, confirmation.as_ref(), caveat),
            accepted: accepted.map(|candidate| candidate.name.clone()),
            confirmation,
            held_out_test,
            patches: patches.into_iter().enumerate().map(written).collect(),
            caveat,
            attempts,
            cost: costs.into_iter().reduce(|sum, cost| sum + cost),
            page: folder.join("pull-request.md"),
            outcome,
        })
    }
}

fn headline(outcome: &ImprovementOutcome, confirmation: Option<&Comparison>, caveat: Option<&str>) -> String {
    let reason = outcome.reason.as_deref().unwrap_or_default();
    match outcome.state {
        ImprovementState::Proven => {
            let effect = confirmation.map_or("", |comparison| &comparison.text);
            let has_passed_less = confirmation.is_some_and(|comparison| comparison.difference.value < 0.0);
            let passes =
                if has_passed_less { " It has also passed less often, though that may be chance." } else { "" };
            let elsewhere = caveat.unwrap_or("It helps the held-out assignments too.");
            format!("A patch is proven to help. {effect}{passes} {elsewhere}")
        }
        ImprovementState::NothingHelped if outcome.candidates.is_empty() => format!("Nothing helped: {reason}."),
        ImprovementState::NothingHelped => {
            let candidates = counted(outcome.candidates.len(), "candidate");
            let fates =
                outcome.candidates.iter().take(3).map(|Candidate { name, reason, .. }| format!(" {name}: {reason}."));
            format!("Nothing helped, of {candidates}.{}", fates.collect::<String>())
        }
        ImprovementState::Inconclusive => format!("Nothing is shown either way, since {reason}."),
        ImprovementState::Stopped => format!("The improvement has stopped before its end: {reason}."),
    }
}
