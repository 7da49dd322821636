//! The flags that turn a sheet's values into a run's.

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args};

use super::Refusal;
use super::flags::amount;
use crate::model::{MI, Quantity};
use crate::policy::{Limits, Policies};

const MOST_HEADROOM_PERCENT: f64 = 1000.0;
/// A bare number that is larger was surely meant as millicores.
const MOST_BARE_CORES: i128 = 8;

#[derive(Debug, Args)]
#[command(next_help_heading = "Policies")]
pub struct PolicyFlags {
    /// What to do with limits [default: keep]
    #[arg(long, value_name = "POLICY", ignore_case = true)]
    limits: Option<Limits>,
    /// The same as --limits sheet
    #[arg(long, env = "USE_LIMITS", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value = "false", hide_default_value = true, value_name = "BOOL", hide_possible_values = true, value_parser = BoolishValueParser::new())]
    use_limits: bool,
    /// Add this to every recommended value
    #[arg(long, value_name = "PERCENT", value_parser = headroom)]
    headroom: Option<f64>,
    /// Never lower CPU past this, such as 50m
    #[arg(long, value_name = "CPU", value_parser = cpu)]
    min_cpu: Option<Quantity>,
    /// Never lower memory past this, such as 64Mi
    #[arg(long, value_name = "MEMORY", value_parser = memory)]
    min_memory: Option<Quantity>,
    /// Lower no value by more than this in one run; the next run takes the next step
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    max_decrease: Option<f64>,
}

impl PolicyFlags {
    pub fn policies(&self) -> Result<Policies, Refusal> {
        let limits = match (self.limits, self.use_limits) {
            (Some(limits), true) if limits != Limits::Sheet => {
                return Err(Refusal(format!(
                    "--use-limits means --limits sheet, and --limits {limits} was given too; leave one out"
                )));
            }
            (_, true) => Limits::Sheet,
            (limits, false) => limits.unwrap_or_default(),
        };
        let Self { min_cpu, min_memory, max_decrease: max_decrease_percent, .. } = *self;
        Ok(Policies {
            headroom_percent: self.headroom.unwrap_or(0.0),
            min_cpu,
            min_memory,
            max_decrease_percent,
            limits,
        })
    }
}

/// `0.2` for 20% would pass as a fifth of one percent.
fn percent(text: &str) -> Result<f64, &'static str> {
    let number = amount(text)?;
    let may_be_a_fraction = number > 0.0 && number < 1.0 && !text.ends_with('%');
    if may_be_a_fraction { Err("expected a percentage, such as 20 or 0.5%") } else { Ok(number) }
}

fn headroom(text: &str) -> Result<f64, &'static str> {
    Some(percent(text)?).filter(|percent| *percent <= MOST_HEADROOM_PERCENT).ok_or("expected at most 1000%")
}

pub fn share(text: &str) -> Result<f64, &'static str> {
    Some(percent(text)?).filter(|percent| *percent <= 100.0).ok_or("expected at most 100%")
}

fn cpu(text: &str) -> Result<Quantity, &'static str> {
    let is_bare = text.parse::<f64>().is_ok();
    let is_plausible = |cpu: &Quantity| text.ends_with('m') || is_bare && cpu.whole() <= MOST_BARE_CORES;
    Quantity::parse(text)
        .filter(is_plausible)
        .ok_or("expected millicores, such as 50m, or at most 8 cores, such as 0.5")
}

fn memory(text: &str) -> Result<Quantity, &'static str> {
    Quantity::parse(text)
        .filter(|memory| memory.whole() >= MI)
        .ok_or("expected at least 1Mi, with its unit, such as 64Mi or 1Gi")
}
