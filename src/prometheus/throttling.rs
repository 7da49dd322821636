//! The share of its CPU periods in which a container was throttled. Pure.

use jiff::Timestamp;

use super::client::Series;

pub const PERIODS: &str = "container_cpu_cfs_periods_total";
pub const THROTTLED: &str = "container_cpu_cfs_throttled_periods_total";
/// Only periods in which it runs are counted, so an idle container's one burst would be a large share of few.
const FEWEST_PERIODS: f64 = 30.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Periods {
    pub all: f64,
    pub throttled: f64,
}

impl Periods {
    /// `None` until both counters have two samples from this moment on.
    pub fn since(series: &[&Series], since: Timestamp) -> Option<Self> {
        let increase = |metric: &str| {
            let of_series = |one: &&Series| {
                let values: Vec<f64> =
                    one.samples().filter(|(at, _)| *at >= since.as_second() as f64).map(|(_, value)| value).collect();
                // A counter that falls has started again from zero.
                values
                    .windows(2)
                    .map(|pair| if pair[1] < pair[0] { pair[1] } else { pair[1] - pair[0] })
                    .reduce(|sum, step| sum + step)
            };
            series
                .iter()
                .filter(|one| one.label("__name__") == metric)
                .filter_map(of_series)
                .reduce(|sum, part| sum + part)
        };
        Some(Self { all: increase(PERIODS)?, throttled: increase(THROTTLED)? })
    }

    pub fn percent(&self) -> f64 {
        if self.all < FEWEST_PERIODS { 0.0 } else { 100.0 * self.throttled / self.all }
    }
}

/// Half as much again, and ten points more, or else halfway to always.
pub fn is_clearly_worse(percent: f64, before: f64) -> bool {
    percent >= (before * 1.5).min(f64::midpoint(before, 100.0)).max(before + 10.0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_the_counters_gained_since_the_change_counts() {
        let series = |metric: &str, values: &[u32]| -> Series {
            let values = Vec::from_iter((0..).zip(values).map(|(at, value)| json!([at * 10, value.to_string()])));
            serde_json::from_value(json!({"metric": {"__name__": metric}, "values": values})).unwrap()
        };
        for (case, all, throttled, scrapes, expected) in [
            ("steady", &[0, 100, 200, 300][..], &[0, 100, 110, 120][..], 1, Some(10.0)),
            ("scraped twice", &[0, 100, 200, 300], &[0, 100, 110, 120], 2, Some(10.0)),
            ("restarted", &[0, 900, 1000, 100], &[0, 0, 60, 40], 1, Some(50.0)),
            ("nearly idle", &[0, 0, 4], &[0, 0, 4], 1, Some(0.0)),
            ("one sample since", &[0, 100], &[0, 100], 1, None),
            ("half of the counters", &[0, 100, 200], &[], 1, None),
        ] {
            let both = [series(PERIODS, all), series(THROTTLED, throttled)];
            let found = Periods::since(
                &Vec::from_iter(both.iter().cycle().take(2 * scrapes)),
                Timestamp::from_second(10).unwrap(),
            );
            assert_eq!(found.map(|periods| periods.percent()), expected, "{case}");
        }
        for (percent, before, expected) in
            [(30.0, 0.0, true), (30.0, 24.0, false), (40.0, 24.0, true), (95.0, 80.0, true), (95.0, 90.0, false)]
        {
            assert_eq!(is_clearly_worse(percent, before), expected, "{before} to {percent}");
        }
    }
}
