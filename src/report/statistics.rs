//! The arithmetic of pass rates. `docs/reports.md` names each method.

use serde::Serialize;

/// The standard normal's 97.5th and 80th percentiles.
const Z_95: f64 = 1.959_963_984_540_054;
const Z_POWER: f64 = 0.841_621_233_572_914_3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Tally {
    pub pass: u32,
    pub graded: u32,
}

/// One assignment's tallies on the two sides of a comparison. Neither is empty.
pub type Stratum = [Tally; 2];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

/// The pass rate if every trial that has no verdict had failed, and if every one had passed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Bounds {
    pub no_verdict: u32,
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    pub count: usize,
    pub lower_quartile: f64,
    pub median: f64,
    pub upper_quartile: f64,
}

impl Tally {
    pub fn new(pass: u32, fail: u32) -> Self {
        Self { pass, graded: pass + fail }
    }

    pub fn count(&mut self, has_passed: bool) {
        *self = self.plus(Self { pass: has_passed.into(), graded: 1 });
    }

    pub fn plus(self, other: Self) -> Self {
        Self { pass: self.pass + other.pass, graded: self.graded + other.graded }
    }

    fn size(self) -> f64 {
        self.graded.into()
    }

    pub fn rate(self) -> f64 {
        f64::from(self.pass) / self.size()
    }

    /// `None` if every trial has a verdict.
    pub fn bounds(self, no_verdict: u32) -> Option<Bounds> {
        let (low, high) = (self.plus(Self::new(0, no_verdict)).rate(), self.plus(Self::new(no_verdict, 0)).rate());
        (no_verdict > 0).then_some(Bounds { no_verdict, low, high })
    }

    /// Wilson's score interval at 95%.
    pub fn estimate(self) -> Option<Estimate> {
        let (value, pull) = (self.rate(), Z_95 * Z_95 / self.size());
        let centre = (value + pull / 2.0) / (1.0 + pull);
        let reach = (pull * value * (1.0 - value) + pull * pull / 4.0).sqrt() / (1.0 + pull);
        let (low, high) = ((centre - reach).clamp(0.0, 1.0).min(value), (centre + reach).clamp(0.0, 1.0).max(value));
        (self.graded > 0).then_some(Estimate { value, low, high })
    }

    /// The chance that `k` of these trials, drawn at random, hold a pass.
    pub fn pass_at(self, k: u32) -> Option<f64> {
        let miss =
            |drawn: u32| f64::from((self.graded - self.pass).saturating_sub(drawn)) / f64::from(self.graded - drawn);
        (k <= self.graded).then(|| 1.0 - (0..k).map(miss).product::<f64>())
    }
}

pub fn spread(mut values: Vec<f64>) -> Option<Spread> {
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    let at = |share: f64| {
        let place = share * last as f64;
        let (below, above) = (values[place.floor() as usize], values[place.ceil() as usize]);
        below + (above - below) * place.fract()
    };
    Some(Spread { count: values.len(), lower_quartile: at(0.25), median: at(0.5), upper_quartile: at(0.75) })
}

/// Mantel and Haenszel's weights, which sum to 1.
fn weights(strata: &[Stratum]) -> Vec<f64> {
    let each = || strata.iter().map(|[a, b]| a.size() * b.size() / (a.size() + b.size()));
    let total: f64 = each().sum();
    each().map(|weight| weight / total).collect()
}

/// The two sides' rates on the same mix of assignments.
pub fn adjusted_rates(strata: &[Stratum]) -> [f64; 2] {
    [0, 1].map(|side| strata.iter().zip(weights(strata)).map(|(stratum, weight)| stratum[side].rate() * weight).sum())
}

/// The second side's rate less the first's, with Miettinen and Nurminen's stratified score interval at 95%.
/// Unlike the usual interval it keeps its width when every trial passes.
pub fn difference(strata: &[Stratum]) -> Estimate {
    let ([first, second], weights) = (adjusted_rates(strata), weights(strata));
    let value = second - first;
    let is_plausible = |supposed: f64| {
        let variance: f64 =
            strata.iter().zip(&weights).map(|(one, weight)| weight * weight * variance(one, supposed)).sum();
        (value - supposed).powi(2) <= Z_95 * Z_95 * variance
    };
    Estimate { value, low: edge(value, -1.0, is_plausible), high: edge(value, 1.0, is_plausible) }
}

/// Of the difference, at the likeliest rates that lie `supposed` apart.
fn variance([a, b]: &Stratum, supposed: f64) -> f64 {
    let slope = |side: &Tally, rate: f64| {
        let term = |count: u32, chance: f64| if count == 0 { 0.0 } else { f64::from(count) / chance.max(0.0) };
        term(side.pass, rate) - term(side.graded - side.pass, 1.0 - rate)
    };
    let is_rising = |rate: f64| slope(a, rate) + slope(b, rate + supposed) > 0.0;
    let rate = edge((-supposed).max(0.0), (1.0 - supposed).min(1.0), is_rising);
    let (part, total) = (|side: &Tally, rate: f64| rate * (1.0 - rate) / side.size(), a.size() + b.size());
    (part(a, rate) + part(b, rate + supposed)) * total / (total - 1.0)
}

/// Where `holds` stops holding, on the way from `inside` to `outside`.
fn edge(mut inside: f64, mut outside: f64, holds: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..48 {
        let middle = f64::midpoint(inside, outside);
        *(if holds(middle) { &mut inside } else { &mut outside }) = middle;
    }
    f64::midpoint(inside, outside)
}

/// The chances of whole numbers, from `first` up.
struct Chances {
    first: u32,
    each: Vec<f64>,
}

impl Chances {
    /// Of each number of passes on the second side, if the sides are alike and the totals are as seen.
    fn of([a, b]: &Stratum) -> Self {
        let passes = a.pass + b.pass;
        let (first, mut logarithms) = (passes.saturating_sub(a.graded), vec![0.0]);
        for count in first..passes.min(b.graded) {
            let more = f64::from(passes - count) * f64::from(b.graded - count);
            let fewer = f64::from(count + 1) * f64::from(a.graded + count + 1 - passes);
            logarithms.push(logarithms[logarithms.len() - 1] + (more / fewer).ln());
        }
        let highest = logarithms.iter().copied().fold(0.0, f64::max);
        Self { first, each: logarithms.iter().map(|one| (one - highest).exp()).collect() }.normalized()
    }

    fn plus(self, other: Self) -> Self {
        let mut each = vec![0.0; self.each.len() + other.each.len() - 1];
        for (offset, chance) in self.each.iter().enumerate() {
            each[offset..].iter_mut().zip(&other.each).for_each(|(sum, theirs)| *sum += chance * theirs);
        }
        Self { first: self.first + other.first, each }.normalized()
    }

    /// Dropping the far tails keeps a comparison of 100,000 trials quick.
    fn normalized(self) -> Self {
        let total: f64 = self.each.iter().sum();
        let is_negligible = |chance: &&f64| **chance / total < 1e-100;
        let dropped = self.each.iter().take_while(is_negligible).count();
        let each = self.each[dropped..].iter().take_while(|chance| !is_negligible(chance)).map(|chance| chance / total);
        Self { first: self.first + dropped as u32, each: each.collect() }
    }
}

/// The two-sided p-value of the exact conditional test, which for one stratum is Fisher's.
pub fn exact_test(strata: &[Stratum]) -> f64 {
    let Some(Chances { first, each }) = strata.iter().map(Chances::of).reduce(Chances::plus) else { return 1.0 };
    let place = strata.iter().map(|[_, b]| b.pass).sum::<u32>().checked_sub(first);
    let seen = place.and_then(|place| each.get(place as usize)).copied().unwrap_or(0.0);
    each.iter().filter(|chance| **chance <= seen * (1.0 + 1e-7)).fold(0.0, |sum, chance| sum + chance).min(1.0)
}

/// The trials on each side that show the gap between two rates four times in five, by the normal approximation.
fn approximate_size(a: f64, b: f64) -> f64 {
    let pooled = f64::midpoint(a, b);
    let (alike, apart) = ((2.0 * pooled * (1.0 - pooled)).sqrt(), (a * (1.0 - a) + b * (1.0 - b)).sqrt());
    ((Z_95 * alike + Z_POWER * apart) / (a - b)).powi(2)
}

/// With Fleiss's correction, since the exact test needs more.
pub fn trials_needed(a: f64, b: f64) -> u32 {
    let size = approximate_size(a, b);
    (size / 4.0 * (1.0 + (1.0 + 4.0 / (size * (a - b).abs())).sqrt()).powi(2)).ceil() as u32
}

#[cfg(test)]
#[path = "statistics_tests.rs"]
mod tests;
