//! Sums up a replay: which saved work passed on its old stack, and does not on the new one.

use crate::diagnostic::Result;
use crate::ledger::{Batch, Ledger, ResultFilter};
use crate::model::{AttemptId, BatchId, Verdict, counted};
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct ReplaySummary {
    /// The batch whose work was replayed.
    pub of: BatchId,
    /// How many of the pieces of work that had passed still do.
    pub still_pass: usize,
    /// Those that had passed, and fail or have no verdict; then those that had not, and pass.
    pub changes: Vec<ReplayChange>,
    pub text: String,
}

#[derive(Debug, Serialize)]
pub struct ReplayChange {
    pub attempt: AttemptId,
    pub replay_of: AttemptId,
    pub assignment: Option<String>,
    pub variant: String,
    pub was: Verdict,
    pub verdict: Verdict,
    /// The criteria that failed, or else the reason for the verdict.
    pub detail: String,
}

impl ReplaySummary {
    /// `None` unless `batch` is a replay.
    pub fn of(ledger: &Ledger, batch: &Batch) -> Result<Option<Self>> {
        let Some(of) = batch.read_settings()?.replay else { return Ok(None) };
        let mut still_pass = 0;
        let mut changes = Vec::new();
        ledger.for_each_result(&ResultFilter::of_batch(&batch.id), |result| {
            let Some(replay_of) = result.replay_of.clone().filter(|_| result.is_final) else { return Ok(()) };
            let Some(was) = ledger.attempt_result(&replay_of)?.map(|earlier| earlier.verdict) else { return Ok(()) };
            match [was, result.verdict].map(|verdict| verdict == Verdict::Pass) {
                [true, true] => still_pass += 1,
                [false, false] => {}
                _ => {
                    let failed = Vec::from_iter(result.failed_criteria()).join(", ");
                    let has_criteria = result.verdict == Verdict::Fail && !failed.is_empty();
                    changes.push(ReplayChange {
                        detail: if has_criteria { failed } else { result.reason.unwrap_or_default() },
                        attempt: result.attempt,
                        replay_of,
                        assignment: result.assignment,
                        variant: result.variant,
                        was,
                        verdict: result.verdict,
                    });
                }
            }
            Ok(())
        })?;
        changes.sort_by_key(|change| (change.verdict == Verdict::Pass, change.verdict));
        let text = sentence(&of, still_pass, &changes);
        Ok(Some(Self { of, still_pass, changes, text }))
    }
}

fn sentence(of: &BatchId, still_pass: usize, changes: &[ReplayChange]) -> String {
    let count = |verdict| changes.iter().filter(|change| change.verdict == verdict).count();
    let [broke, unjudged, mended] = [Verdict::Fail, Verdict::None, Verdict::Pass].map(count);
    let passes = counted(still_pass + broke + unjudged, "passed attempt");
    let mut text = format!("Of {passes} from {of}: {broke} broke, {still_pass} still passed");
    if unjudged > 0 {
        text += &format!(", {unjudged} got no verdict");
    }
    if mended > 0 {
        text += &format!(". {} passed only on this stack", counted(mended, "other attempt"));
    }
    text + "."
}
