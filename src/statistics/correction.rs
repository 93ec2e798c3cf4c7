//! Corrects p-values for the number of tests that were made.

/// Holm's correction. Calling real all whose corrected value is below 0.05 gives any false alarm at most 5% of the time.
pub fn holm(p_values: &[f64]) -> Vec<f64> {
    let mut order = Vec::from_iter(0..p_values.len());
    order.sort_by(|left, right| p_values[*left].total_cmp(&p_values[*right]));
    let mut corrected = vec![1.0; p_values.len()];
    let mut highest: f64 = 0.0;
    for (rank, index) in order.into_iter().enumerate() {
        highest = highest.max(p_values[index] * (p_values.len() - rank) as f64);
        corrected[index] = highest.min(1.0);
    }
    corrected
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_smallest_value_is_multiplied_most_and_the_order_is_kept() {
        assert_eq!(super::holm(&[0.25, 0.03125, 0.125, 0.15625]), [0.375, 0.125, 0.375, 0.375]);
    }
}
