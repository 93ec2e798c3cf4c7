//! Formats figures for people to read, so that the terminal's tables and the pages write them alike.
//!
//! A `share` is a fraction, with 1 standing for 100%.

use super::guidance::ReadCount;
use crate::model::GuidanceKind;
use crate::model::Time;
use crate::statistics::{Bounds, Estimate, Measure, Tally};

/// A score to three decimal places, without zeros at its end.
pub fn score(value: f64) -> String {
    format!("{value:.3}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// How many hexadecimal digits of a digest are shown, which is enough to tell two apart.
const SHORT_DIGEST_LENGTH: usize = 12;

/// A length of time, such as "0.4s", "42s", "3m07s" or "2h05m".
pub fn duration(seconds: f64) -> String {
    let whole = seconds.max(0.0).round() as u64;
    match whole {
        0..10 => format!("{:.1}s", seconds.max(0.0)),
        10..60 => format!("{whole}s"),
        60..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        _ => format!("{}h{:02}m", whole / 3600, whole % 3600 / 60),
    }
}

/// A date and time in the operator's time zone.
pub fn local_time(time: Time) -> String {
    time.timestamp().to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
}

/// The time of day in the operator's time zone, such as "14:03:59".
pub fn time_of_day(seconds_since_1970: f64) -> String {
    let time = jiff::Timestamp::from_second(seconds_since_1970 as i64).unwrap_or_default();
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%T").to_string()
}

/// A whole percentage. Nothing is rounded to 0% or 100%, so those always mean none and all.
pub fn percent(share: f64) -> String {
    let rounded = (share * 100.0).round();
    let is_between_none_and_all = share > 1e-9 && share < 1.0 - 1e-9;
    // `abs` turns a negative zero into "0".
    let shown = if is_between_none_and_all { rounded.clamp(1.0, 99.0) } else { rounded.abs() };
    format!("{shown}%")
}

/// A difference between rates in percentage points, such as "+12", "-3" or "0".
pub fn points(share: f64) -> String {
    let whole = (share * 100.0).round();
    if whole == 0.0 { "0".into() } else { format!("{whole:+}") }
}

/// A rate's confidence interval, such as "49–94%".
pub fn interval(estimate: Estimate) -> String {
    percent_range(estimate.low, estimate.high)
}

/// A pass rate with its counts and interval, such as "80% (8/10, 49–94%)", or "-" if nothing was graded.
pub fn rate(tally: Tally) -> String {
    match tally.estimate() {
        Some(estimate) => {
            format!("{} ({}/{}, {})", percent(estimate.value), tally.pass, tally.graded, interval(estimate))
        }
        None => "-".into(),
    }
}

/// A rate's bounds in full, such as "50–100% with the 5 that have no verdict".
pub fn bounds(bounds: Bounds) -> String {
    let verb = if bounds.no_verdict == 1 { "has" } else { "have" };
    format!("{} with the {} that {verb} no verdict", short_bounds(bounds), bounds.no_verdict)
}

/// A rate's bounds in short, such as "50–100%".
pub fn short_bounds(bounds: Bounds) -> String {
    percent_range(bounds.low, bounds.high)
}

fn percent_range(low: f64, high: f64) -> String {
    format!("{}–{}", percent(low).trim_end_matches('%'), percent(high))
}

/// A difference between rates with its interval, in percentage points, such as "+12 (-3 to +27)".
pub fn difference(estimate: Estimate) -> String {
    format!("{} ({} to {})", points(estimate.value), points(estimate.low), points(estimate.high))
}

/// One value as a multiple of another, such as "0.62" or "14".
pub fn multiple(ratio: f64) -> String {
    match ratio {
        f64::INFINITY => "∞".into(),
        0.0 => "0".into(),
        10.0.. => format!("{ratio:.0}"),
        0.01.. => format!("{ratio:.2}"),
        0.0.. => format!("{ratio:.0e}"),
        _ => "unknown".into(),
    }
}

/// The effect of a change with its interval: in points for passes, and as a multiple for another measure.
pub fn effect(estimate: Estimate, measure: Measure) -> String {
    if measure.is_pass() {
        return difference(estimate);
    }
    format!("{} ({} to {})", multiple(estimate.value), multiple(estimate.low), multiple(estimate.high))
}

pub fn p_value(value: f64) -> String {
    if value < 0.001 { "p < 0.001".into() } else { format!("p = {value:.3}") }
}

/// A count that may be large, such as "950", "12k" or "1.4M".
pub fn amount(count: f64) -> String {
    match count {
        ..10_000.0 => format!("{count:.0}"),
        ..999_500.0 => format!("{:.0}k", count / 1e3),
        _ => format!("{:.1}M", count / 1e6),
    }
}

/// Shortens every `sha256:` digest in `text`.
pub fn short_digests(text: &str) -> String {
    let mut parts = text.split("sha256:");
    let mut shortened = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let length = part.bytes().take_while(u8::is_ascii_hexdigit).count();
        let (digest, rest) = part.split_at(length);
        shortened += &format!("sha256:{}{rest}", &digest[..length.min(SHORT_DIGEST_LENGTH)]);
    }
    shortened
}

/// What must be said beside every count of pages and passes.
pub const ASSOCIATION_NOTE: &str = "This is association, not cause: an agent that is stuck reads more. Only a comparison of variants shows what a page does.";

/// Such as "read by 4 of 20".
pub fn read_by(read: Option<ReadCount>) -> String {
    met_by(GuidanceKind::Page, read)
}

/// The same in the words that suit this kind of guidance.
pub fn met_by(kind: GuidanceKind, read: Option<ReadCount>) -> String {
    let verb = match kind {
        GuidanceKind::Instructions => "given to",
        GuidanceKind::Mcp => "called by",
        _ => "read by",
    };
    read.map_or_else(
        || "its use could not be seen".into(),
        |read| format!("{verb} {} of {}", read.attempts, read.out_of),
    )
}
