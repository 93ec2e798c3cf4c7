//! Puts what a comparison shows into words.

use super::words;
use crate::model::counted;
use crate::statistics::{Assessment, Conclusion, Measure, PairCounts, SidesJudged, SizeAdvice};

/// The most assignments that a sentence names.
const MAX_NAMED: usize = 5;

pub struct Headline<'a> {
    /// Of side A and side B.
    pub names: [&'a str; 2],
    pub judged: &'a SidesJudged,
    /// How many trials of each side have a verdict.
    pub graded: [u32; 2],
    /// Given if passes are compared in a fixed number of trials that are too few.
    pub advice: Option<&'a SizeAdvice>,
}

impl Headline<'_> {
    /// The conclusion. An assignment that has become worse comes first, so that no gain can hide it.
    pub fn text(&self) -> String {
        let [a, b] = self.names;
        let SidesJudged { measure, by_measure, by_passes } = self.judged;
        let mut sentences = Vec::new();
        let broken = Vec::from_iter(by_passes.worse_assignments());
        if !broken.is_empty() {
            sentences.push(format!("`{b}` breaks {}, which it passes less often than `{a}` does.", list(&broken)));
        }
        let dearer = Vec::from_iter(by_measure.worse_assignments().filter(|name| !broken.contains(name)));
        if !dearer.is_empty() {
            sentences.push(format!("`{b}` {} than `{a}` in {}.", verb(*measure, Conclusion::Worse), list(&dearer)));
        }
        let in_doubt = self.judged.in_doubt();
        if !in_doubt.is_empty() && self.judged.conclusion() != Conclusion::Worse {
            sentences.push(format!(
                "`{b}` may break {}, where it is far behind in too few trials to tell.",
                list(&in_doubt)
            ));
        }
        let overall = if by_passes.conclusion == Conclusion::Worse {
            self.overall(by_passes, Measure::Pass)
        } else {
            self.overall(by_measure, *measure)
        };
        sentences.push(if sentences.is_empty() { overall } else { format!("Over all assignments: {overall}") });
        sentences.join(" ")
    }

    fn overall(&self, assessment: &Assessment, measure: Measure) -> String {
        let [a, b] = self.names;
        let Assessment { conclusion, effect, .. } = *assessment;
        let points = |share: f64| (share.abs() * 100.0).round();
        match conclusion {
            Conclusion::Better | Conclusion::Worse => {
                let size = if measure.is_pass() {
                    format!("by about {} points", points(effect.value))
                } else if effect.value.is_normal() {
                    format!("about {} times as much", words::multiple(effect.value))
                } else {
                    "since a failure counts as worse than any pass".into()
                };
                format!("`{b}` {} than `{a}`, {size}.", verb(measure, conclusion))
            }
            Conclusion::Alike if measure.is_pass() => {
                let largest_gap = (effect.high.max(-effect.low) * 100.0).ceil();
                format!("No difference shows, and any that there is lies within {largest_gap} points.")
            }
            Conclusion::Alike => format!("No difference in {measure} shows, and any that there is lies within 10%."),
            Conclusion::TooFew => {
                let by = if measure.is_pass() { String::new() } else { format!(" by {measure}") };
                let [graded_a, graded_b] = self.graded;
                let advice = self.advice.map(|SizeAdvice { gap, trials }| {
                    let gap = points(*gap);
                    format!(" To show a gap of {gap} points would take about {trials} on each side; there are {graded_a} and {graded_b}.")
                });
                format!("There are too few trials to tell `{a}` from `{b}`{by}.{}", advice.unwrap_or_default())
            }
        }
    }
}

/// The effect with its interval, and the test.
pub fn figures(assessment: &Assessment, measure: Measure) -> String {
    let what = if measure.is_pass() { "Difference in points".into() } else { format!("Ratio of {measure}") };
    let test = match assessment.pairs {
        Some(pairs) => format!("Sequential test of {}", describe_pairs(pairs)),
        None if measure.is_pass() => "Exact test".into(),
        None => "Rank test".into(),
    };
    let effect = words::effect(assessment.effect, measure);
    format!("{what}, with its 95% interval: {effect}. {test}: {}.", words::p_value(assessment.p_value))
}

fn describe_pairs(pairs: PairCounts) -> String {
    let PairCounts { won, lost, tied, left_out } = pairs;
    let left_out = if left_out > 0 { format!("; {left_out} more left out") } else { String::new() };
    format!("{} ({won} won, {lost} lost, {tied} tied{left_out})", counted(pairs.total() as usize, "pair"))
}

fn verb(measure: Measure, conclusion: Conclusion) -> &'static str {
    let [better, worse] = match measure {
        Measure::Pass => ["passes more often", "passes less often"],
        Measure::Time => ["takes less time", "takes more time"],
        Measure::Tokens => ["uses fewer tokens", "uses more tokens"],
        Measure::Cost => ["costs less", "costs more"],
    };
    if conclusion == Conclusion::Better { better } else { worse }
}

/// Such as "`a`, `b` and 3 more".
fn list(names: &[impl AsRef<str>]) -> String {
    let shown = Vec::from_iter(names.iter().take(MAX_NAMED).map(|name| format!("`{}`", name.as_ref()))).join(", ");
    if names.len() > MAX_NAMED { format!("{shown} and {} more", names.len() - MAX_NAMED) } else { shown }
}
