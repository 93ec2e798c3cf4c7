//! Puts the estimates of `--dry-run` into words.

use super::duration;
use crate::batch::Expected;
use crate::model::{Dollars, counted};

/// Such as "40 trials, about 1h05m and $12.40". What is unknown is left out.
pub fn describe(expected: Expected) -> String {
    let trials = counted(expected.trials as usize, "trial");
    let known = [expected.seconds.map(duration), expected.cost.map(|cost| Dollars(cost).to_string())];
    let known = Vec::from_iter(known.into_iter().flatten());
    if known.is_empty() || expected.trials == 0 { trials } else { format!("{trials}, about {}", known.join(" and ")) }
}

/// Where the estimates come from, or why some are missing.
pub fn source(expected: Expected) -> &'static str {
    match (expected.seconds, expected.cost) {
        (None, _) => "Time and cost are unknown until each agent and model has run in this lab.",
        (_, None) => "The time is from earlier trials of the same agents, whose cost is unknown.",
        _ => "Time and cost are from earlier trials of the same agents.",
    }
}
