//! Checks a pass rate against `--min-pass-rate`, for `labctl run`, `resume` and `results`.

use super::ExitStatus;
use crate::model::Share;
use crate::report::words;
use crate::statistics::Tally;
use crate::ui;

/// Returns `Done` if the graded trials in `tally` reach `minimum`. Otherwise it says why on stderr, and returns
/// `GateFailed`. That includes the case where nothing was graded, since then nothing shows that the rate is reached.
///
/// `no_verdict` counts the trials that were not graded. It only adds the rate's bounds to the message.
pub fn check_minimum(minimum: Share, tally: Tally, no_verdict: u32) -> ExitStatus {
    if tally.graded == 0 {
        ui::print_stderr(&format!("No trial has a verdict, so the pass rate has not reached {minimum}."));
        return ExitStatus::GateFailed;
    }
    if minimum.is_reached_by(tally.rate()) {
        return ExitStatus::Done;
    }
    let bounds =
        tally.bounds(no_verdict).map(|bounds| format!(" It is {}.", words::bounds(bounds))).unwrap_or_default();
    ui::print_stderr(&format!("The pass rate is {}, which is below {minimum}.{bounds}", words::rate(tally)));
    ExitStatus::GateFailed
}
