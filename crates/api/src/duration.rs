//! Durations in Go's format, as the cluster autoscaler and the autoscaler of AKS expect them.

use std::time;

use kube_core::Duration;

/// Go counts nanoseconds in 63 bits.
const MAX: time::Duration = time::Duration::from_secs(9_200_000_000);

/// Whether `text` is a Go duration without a sign.
pub(crate) fn is_duration(text: &str) -> bool {
    // Unlike Go, kube's parser accepts an empty string, repeated signs and a final `0` without a unit.
    let has_unit = text == "0" || text.ends_with(char::is_alphabetic);
    has_unit && !text.starts_with(['+', '-']) && text.parse().is_ok_and(|it: Duration| it < MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_those_that_go_reads() {
        for text in ["0", "10m", "1h30m", "1.5s", ".5h", "300ms", "5µs"] {
            assert!(is_duration(text), "{text}");
        }
        for text in ["", "10", "-1m", "1d", "1m ", "ten", "9999999h", "1m-2s"] {
            assert!(!is_duration(text), "{text}");
        }
    }

    #[test]
    fn signs_missing_units_and_huge_numbers_are_refused() {
        let huge = "9".repeat(400) + "h";
        let huge_sum = "10000000000000000000s".repeat(2);
        for text in [
            "+", "-0", "+-1s", "1m0", "1e3s", "infs", "é", &huge, &huge_sum,
        ] {
            assert!(!is_duration(text), "{text}");
        }
    }
}
