//! The formulas of `docs/bundle.md`. Each takes at least one value.

fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let values = sorted(values);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

pub fn least(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(f64::INFINITY, f64::min)
}

pub fn greatest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(f64::NEG_INFINITY, f64::max)
}

pub fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

/// Whether the quartiles are more than a tenth of the median apart.
pub fn is_dispersed(samples: &[u64]) -> bool {
    let samples = sorted(samples.iter().map(|&sample| sample as f64));
    let quarter = samples.len() / 4;
    10.0 * (samples[samples.len() - 1 - quarter] - samples[quarter]) > median(samples)
}

/// The sign test's 95% interval for the median, which assumes no distribution.
pub fn interval(values: &[f64]) -> Option<[f64; 2]> {
    let (values, count) = (sorted(values.iter().copied()), values.len());
    let (mut chance, mut tail, mut found) = (0.5f64.powi(count as i32), 0.0, None);
    for rank in 0..count {
        tail += chance;
        if tail > 0.025 {
            break;
        }
        found = Some([values[rank], values[count - 1 - rank]]);
        chance *= (count - rank) as f64 / (rank + 1) as f64;
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_are_those_of_the_sign_test() {
        let ranks = |count: u32| interval(&Vec::from_iter((1..=count).rev().map(f64::from)));
        assert_eq!(ranks(5), None);
        assert_eq!(ranks(6), Some([1.0, 6.0]));
        assert_eq!(ranks(9), Some([2.0, 8.0]));
        assert_eq!(ranks(20), Some([6.0, 15.0]));
        assert_eq!(ranks(100), Some([40.0, 61.0]));
        assert_eq!(ranks(1000), Some([469.0, 532.0]));
    }

    #[test]
    fn one_outlier_is_not_dispersion_but_two_are() {
        assert!(!is_dispersed(&[100, 900, 101, 102, 110]));
        assert!(is_dispersed(&[100, 900, 101, 102, 112]));
        assert_eq!(median([4.0, 1.0, 9.0, 2.0]), 3.0);
    }
}
