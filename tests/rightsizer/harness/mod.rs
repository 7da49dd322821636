mod api;
mod checkout;
mod manifest;
mod namespace;
mod policy;
mod prometheus;
pub mod proxy;
mod second_cluster;
mod tool;

use std::process::Command;
use std::time::{Duration, Instant};

pub use serde_json::{Value, json};

pub use self::api::{
    ADMIN, IMAGE, RUNTIME, account, call, create, helm, install_access, install_type, kubectl, sign_in, try_call,
};
pub use self::checkout::Checkout;
pub use self::manifest::*;
pub use self::namespace::{TestNamespace, cpu_of, is_ready, is_settled, name_of};
pub use self::policy::Policy;
pub use self::prometheus::{Prometheus, Series};
pub use self::second_cluster::{SecondCluster, kubeconfig_of};
pub use self::tool::{Finished, Running, Tool};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Waits for a condition, and returns what it found.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(150);
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn mentions(text: impl std::fmt::Display, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn yaml_documents(text: &str) -> Vec<Value> {
    serde_saphyr::from_multiple::<Value>(text).unwrap().into_iter().filter(|document| !document.is_null()).collect()
}
