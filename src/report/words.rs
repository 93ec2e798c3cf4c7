//! Figures and untrusted text as every table and page writes them.

use super::{Bounds, Estimate, Tally};

/// Text from agents and services, with nothing left in it that a terminal would obey.
pub fn inert(text: &str) -> String {
    console::strip_ansi_codes(text)
        .chars()
        .filter(|c| *c != '\r')
        .map(|c| if is_obeyed(c) { '\u{fffd}' } else { c })
        .collect()
}

/// JSON that means the same, with what a terminal would obey spelled out.
pub fn inert_json(json: String) -> String {
    if json.is_ascii() {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if is_obeyed(c) { escaped += &format!("\\u{:04x}", u32::from(c)) } else { escaped.push(c) }
    }
    escaped
}

fn is_obeyed(c: char) -> bool {
    (c.is_control() && !matches!(c, '\n' | '\t')) || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// "0.4s", "42s", "3m07s", "2h05m".
pub fn duration(seconds: f64) -> String {
    let whole = seconds.max(0.0).round() as u64;
    match whole {
        0..10 => format!("{:.1}s", seconds.max(0.0)),
        10..60 => format!("{whole}s"),
        60..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        _ => format!("{}h{:02}m", whole / 3600, whole % 3600 / 60),
    }
}

/// A time from the ledger, on the operator's own clock.
pub fn local_time(time: &str) -> String {
    time.parse::<jiff::Timestamp>().map_or_else(
        |_| time.into(),
        |time| time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string(),
    )
}

/// Only none and all are 0% and 100%.
pub fn percent(share: f64) -> String {
    let whole = (share * 100.0).round();
    format!("{}%", if share > 1e-9 && share < 1.0 - 1e-9 { whole.clamp(1.0, 99.0) } else { whole.abs() })
}

/// "+12", "-3", "0".
pub fn points(share: f64) -> String {
    let whole = (share * 100.0).round();
    if whole == 0.0 { "0".into() } else { format!("{whole:+}") }
}

pub fn interval(estimate: Estimate) -> String {
    format!("{}–{}", percent(estimate.low).trim_end_matches('%'), percent(estimate.high))
}

/// "80% (8/10, 49–94%)".
pub fn rate(tally: Tally) -> String {
    let text = |estimate: Estimate| {
        format!("{} ({}/{}, {})", percent(estimate.value), tally.pass, tally.graded, interval(estimate))
    };
    tally.estimate().map_or("-".into(), text)
}

/// "50–100% with the 5 that have no verdict".
pub fn bounds(bounds: Bounds) -> String {
    let verb = if bounds.no_verdict == 1 { "has" } else { "have" };
    format!("{} with the {} that {verb} no verdict", range(bounds), bounds.no_verdict)
}

/// "50–100%".
pub fn range(Bounds { low, high, .. }: Bounds) -> String {
    interval(Estimate { value: low, low, high })
}

/// "+12 (-3 to +27)".
pub fn difference(estimate: Estimate) -> String {
    format!("{} ({} to {})", points(estimate.value), points(estimate.low), points(estimate.high))
}

pub fn p_value(value: f64) -> String {
    if value < 0.001 { "p < 0.001".into() } else { format!("p = {value:.3}") }
}

/// "950", "12k", "1.4M".
pub fn amount(count: f64) -> String {
    match count {
        ..10_000.0 => format!("{count:.0}"),
        ..999_500.0 => format!("{:.0}k", count / 1e3),
        _ => format!("{:.1}M", count / 1e6),
    }
}

/// Twelve digits tell two digests apart.
pub fn short_digests(text: &str) -> String {
    let mut parts = text.split("sha256:");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| {
        let digits = part.bytes().take_while(u8::is_ascii_hexdigit).count();
        format!("{text}sha256:{}{}", &part[..digits.min(12)], &part[digits..])
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_agent_cannot_drive_the_terminal() {
        let text = super::inert("a\x1b[2Jb\x1b]0;title\x07c\r\u{9b}d\u{202e}\n");
        assert!(text.starts_with("ab") && text.ends_with('\n'), "{text:?}");
        assert!(!text.contains(['\x1b', '\x07', '\r', '\u{9b}', '\u{202e}']), "{text:?}");
    }

    #[test]
    fn nor_through_json_which_loses_nothing() {
        let text = "é\u{9b}31m\u{202e}\n";
        let json = super::inert_json(serde_json::to_string(text).unwrap());
        assert_eq!(json, r#""é\u009b31m\u202e\n""#);
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
