//! Medians, dispersion and intervals. Every list has at least one value.

pub fn sorted(values: &[f64]) -> Vec<f64> {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values
}

pub fn median(values: &[f64]) -> f64 {
    let values = sorted(values);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

/// Whether the quartiles are more than a tenth of the median apart. In integers, so a tie is exact.
pub fn is_dispersed(samples: &[u64]) -> bool {
    let mut samples: Vec<u128> = samples.iter().map(|&sample| sample.into()).collect();
    samples.sort();
    let (last, quarter) = (samples.len() - 1, samples.len() / 4);
    let twice_the_median = samples[last / 2] + samples[samples.len() / 2];
    20 * (samples[last - quarter] - samples[quarter]) > twice_the_median
}

/// The sign test's interval of at least 95% for the median. Takes at most 1000 values, so that the
/// chance of no heads is a normal f64.
pub fn interval(values: &[f64]) -> Option<[f64; 2]> {
    let (values, tosses) = (sorted(values), values.len());
    let mut chance = 0.5f64.powi(tosses as i32);
    let (mut tail, mut interval) = (0.0, None);
    for heads in 0..tosses {
        tail += chance;
        if tail > 0.025 {
            break;
        }
        interval = Some([values[heads], values[tosses - 1 - heads]]);
        chance *= (tosses - heads) as f64 / (heads + 1) as f64;
    }
    interval
}

pub fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_have_the_sign_tests_ranks() {
        let ranks = |count: u32| interval(&(1..=count).rev().map(f64::from).collect::<Vec<_>>());
        assert_eq!(ranks(5), None);
        assert_eq!(ranks(6), Some([1.0, 6.0]));
        assert_eq!(ranks(9), Some([2.0, 8.0]));
        assert_eq!(ranks(20), Some([6.0, 15.0]));
        assert_eq!(ranks(100), Some([40.0, 61.0]));
        assert_eq!(ranks(1000), Some([469.0, 532.0]));
    }

    #[test]
    fn exactly_a_tenth_is_not_dispersed() {
        assert!(!is_dispersed(&[1, 95, 100, 105, 9000]));
        assert!(is_dispersed(&[1, 95, 100, 106, 9000]));
        assert!(is_dispersed(&[u64::MAX, 1, 1]));
    }

    #[test]
    fn an_even_count_has_the_mean_of_its_middle_pair() {
        assert_eq!(median(&[9.0, 1.0, 2.0, 4.0]), 3.0);
        assert_eq!(median(&[9.0, 1.0, 2.0]), 2.0);
    }
}
