//! Workloads that are deployed from Git: who deploys them, and a plan as files for that source.

mod manager;
mod origin;
mod patches;

pub use self::manager::Manager;
pub use self::patches::Patches;
