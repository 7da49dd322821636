//! Applies CPU and memory recommendations to Kubernetes workloads, and rolls back the ones that fail.
//!
//! Data moves one way: file, rows, plan, transactions, outcomes, reports. CONTRIBUTING.md has the map. The command
//! line is the product; nothing here is a stable interface.

pub mod cli;
pub mod cluster;
pub mod contexts;
pub mod engine;
pub mod gitops;
pub mod health;
pub mod input;
pub mod kinds;
pub mod model;
pub mod objects;
pub mod plan;
pub mod policy;
pub mod prometheus;
pub mod record;
pub mod remediate;
pub mod report;
pub mod settings;
pub mod stop;
#[cfg(test)]
mod testing;
pub mod waves;
