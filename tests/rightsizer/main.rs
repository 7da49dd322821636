//! Drives the binary as a user would. Tests marked `ignore` need the throwaway cluster that `make test` starts.

#![allow(clippy::unwrap_used, clippy::expect_used)]

mod admission;
mod advice;
mod api_trouble;
mod approval;
mod blame;
mod chaos;
mod chart;
mod claims;
mod command_line;
mod connecting;
mod contexts;
mod downtime;
mod explain;
mod files;
mod first_run;
mod forms;
mod gitops;
mod harness;
mod holds;
mod in_place;
mod interruption;
mod misreads;
mod other_people;
mod partial;
mod policies;
mod prechecks;
mod remediate;
mod reports;
mod rollback;
mod rollout;
mod sheet_policies;
mod undo;
mod whole_cluster;
