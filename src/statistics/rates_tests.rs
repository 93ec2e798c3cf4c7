//! Tests `rates.rs` against reference values from SciPy and statsmodels.
//!
//! The values are in `fixtures/statistics.json`, which `scripts/statistics-reference` prints.

use super::*;
use serde_json::Value;

/// The cases in one section of the fixture.
fn reference_cases(section: &str) -> Vec<Value> {
    let fixture: Value = serde_json::from_str(include_str!("../../fixtures/statistics.json")).unwrap();
    assert!(fixture[section].as_array().is_some_and(|cases| !cases.is_empty()));
    fixture[section].as_array().unwrap().clone()
}

fn from_json<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

/// Asserts that `actual` matches the JSON array `expected`, number for number.
#[track_caller]
fn assert_close(actual: &[f64], expected: &Value, tolerance: f64) {
    let expected: Vec<f64> = from_json(expected);
    assert!(
        actual.len() == expected.len() && actual.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= tolerance),
        "{actual:?} {expected:?}"
    );
}

#[test]
fn wilson_intervals_and_pass_at_k_match_the_reference() {
    for case in reference_cases("tallies") {
        let [pass, graded] = from_json(&case["tally"]);
        let tally = Tally { pass, graded };
        let estimate = tally.estimate().unwrap();
        assert_close(&[estimate.low, estimate.high], &case["wilson"], 1e-12);
        // With fewer than three trials, both lists are empty.
        let expected = Vec::from_iter(case["pass_at_3"].as_f64());
        assert_close(tally.pass_at(3).as_slice(), &expected.into(), 1e-12);
    }
    assert_eq!(Tally::default().estimate(), None);
}

#[test]
fn differences_and_exact_tests_match_the_reference() {
    let stratum = |[pass_a, graded_a, pass_b, graded_b]: [u32; 4]| {
        [Tally { pass: pass_a, graded: graded_a }, Tally { pass: pass_b, graded: graded_b }]
    };
    for case in reference_cases("comparisons") {
        let counts: Vec<[u32; 4]> = from_json(&case["strata"]);
        let strata: Vec<Stratum> = counts.into_iter().map(stratum).collect();
        let Estimate { value, low, high } = difference(&strata);
        assert_close(&[value, low, high], &case["difference"], 1e-6);
        // A p-value can be tiny, so it is the ratio that must be close.
        assert_close(&[exact_test(&strata) / case["p"].as_f64().unwrap()], &[1.0].into(), 1e-6);
    }
}

#[test]
fn sample_sizes_and_quartiles_match_the_reference() {
    for case in reference_cases("sizes") {
        let [rate_a, rate_b] = from_json(&case["rates"]);
        assert_close(&[approximate_size(rate_a, rate_b)], &[case["size"].clone()].into(), 1e-6);
    }
    for case in reference_cases("spreads") {
        let spread = Spread::of(from_json(&case["values"])).unwrap();
        assert_close(&[spread.lower_quartile, spread.median, spread.upper_quartile], &case["quartiles"], 1e-12);
    }
}

/// The chance that a tally comes out just so, if each trial passes at `rate`.
fn binomial_probability(Tally { pass, graded }: Tally, rate: f64) -> f64 {
    let ways: f64 = (0..pass).map(|drawn| f64::from(graded - drawn) / f64::from(drawn + 1)).product();
    ways * rate.powf(pass.into()) * (1.0 - rate).powf((graded - pass).into())
}

#[test]
fn the_advised_size_gives_the_exact_test_about_80_percent_power() {
    for (rate_a, rate_b) in [(0.2, 0.8), (0.5, 0.8), (0.7, 0.95)] {
        let graded = trials_needed(rate_a, rate_b);
        // The power is the total chance of all the results that the test calls significant.
        let mut power = 0.0;
        for pass_a in 0..=graded {
            for pass_b in 0..=graded {
                let a = Tally { pass: pass_a, graded };
                let b = Tally { pass: pass_b, graded };
                if exact_test(&[[a, b]]) < 0.05 {
                    power += binomial_probability(a, rate_a) * binomial_probability(b, rate_b);
                }
            }
        }
        assert!((0.76..0.88).contains(&power), "{rate_a} {rate_b}: {graded} trials have the power {power}");
    }
}
