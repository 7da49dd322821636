use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::workload::{Decoder, Manifest, Status};
use super::{Definition, Kind, Workload, pod_names};
use crate::cluster::Api;
use crate::objects::{Job, Pod};

pub static DEFINITION: Definition = Definition {
    name: "CronJob",
    short_name: "cj",
    api: Api::CRON_JOBS,
    template_path: &["spec", "jobTemplate", "spec", "template"],
    decoder: Decoder::of::<Manifest<Spec, Runs>>(),
    pod_owner: Some(Api::JOBS),
    owner_of,
    pod_name_parts: &[pod_names::is_number, pod_names::is_random],
    runs_on_every_node: false,
    is_stateful: false,
    is_custom: false,
    annotations_raise_generation: false,
    rollout: None,
    in_place: None,
    delivery_controller: None,
};

#[derive(Clone, Debug)]
pub struct Schedule {
    expression: String,
    time_zone: Option<String>,
    is_suspended: bool,
    forbids_overlap: bool,
    pub is_running: bool,
    pub last_due: Option<Timestamp>,
    pub last_success: Option<Timestamp>,
    /// Its last run is over, and did not succeed.
    pub is_failing: bool,
}

impl Schedule {
    /// With no zone named, the controller goes by its own, which is nearly always UTC.
    fn next_after(&self, now: Timestamp) -> Option<Timestamp> {
        let zone = self.time_zone.as_deref().map_or(Ok(TimeZone::UTC), TimeZone::get).ok()?;
        let cron: croner::Cron = self.expression.parse().ok()?;
        Some(cron.find_next_occurrence(&ZonedDateTime::new(now, zone), false).ok()?.timestamp())
    }

    pub fn describe_next(&self, now: Timestamp) -> String {
        match self.next_after(now) {
            _ if self.is_suspended => "it is suspended, so no run is due until someone resumes it".to_owned(),
            _ if self.is_running && self.forbids_overlap => {
                "its next run cannot start until the one in progress has ended".to_owned()
            }
            Some(next) => format!("its next run is due at {}", next.strftime("%Y-%m-%d %H:%M UTC")),
            None => format!("it runs on the schedule {}", self.expression),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    job_template: Job,
    schedule: String,
    time_zone: Option<String>,
    suspend: bool,
    concurrency_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Runs {
    active: Vec<IgnoredAny>,
    last_schedule_time: Option<Timestamp>,
    last_successful_time: Option<Timestamp>,
}

impl From<Manifest<Spec, Runs>> for Workload {
    fn from(Manifest { metadata, spec, status: runs }: Manifest<Spec, Runs>) -> Self {
        let schedule = Schedule {
            expression: spec.schedule,
            time_zone: spec.time_zone,
            is_suspended: spec.suspend,
            forbids_overlap: spec.concurrency_policy == "Forbid",
            is_running: !runs.active.is_empty(),
            last_due: runs.last_schedule_time,
            last_success: runs.last_successful_time,
            is_failing: runs.active.is_empty() && runs.last_schedule_time > runs.last_successful_time,
        };
        // Its controller reports no generation, and has nothing to catch up with.
        let status = Status { observed_generation: i64::MAX, ..Status::default() };
        Self {
            status,
            schedule: Some(schedule.into()),
            ..Self::new(Kind(&DEFINITION), metadata, spec.job_template.spec.template)
        }
    }
}

/// A CronJob names each Job after itself and the minute that it was due.
fn owner_of(pod: &Pod) -> Option<&str> {
    let (name, minute) = pod.metadata.controller_named("Job")?.rsplit_once('-')?;
    pod_names::is_number(minute).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_run_goes_by_the_schedule_and_its_zone() {
        let now = "2027-01-04T10:30:00Z".parse().unwrap();
        for (expression, state, expected) in [
            ("0 2 * * *", "idle", "due at 2027-01-05 02:00 UTC"),
            ("*/20 * * * *", "idle", "due at 2027-01-04 10:40 UTC"),
            ("0 0 1 * 0", "idle", "due at 2027-01-10 00:00 UTC"),
            ("@hourly", "idle", "due at 2027-01-04 11:00 UTC"),
            ("@every 90m", "idle", "on the schedule @every 90m"),
            ("0 2 * * *", "suspended", "suspended"),
            ("* * * * *", "running", "until the one in progress has ended"),
        ] {
            let schedule = Schedule {
                expression: expression.to_owned(),
                time_zone: Some("UTC".to_owned()),
                is_suspended: state == "suspended",
                forbids_overlap: true,
                is_running: state == "running",
                last_due: None,
                last_success: None,
                is_failing: false,
            };
            assert!(schedule.describe_next(now).contains(expected), "{}", schedule.describe_next(now));
        }
    }
}
