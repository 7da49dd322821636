//! Writes. Each is guarded by a resource version or a UID, or is harmless to repeat.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::read::adopt;
use super::transport::Call;
use super::{Address, Api, Cluster, ClusterError, Decode, found};
use crate::model::words;
use crate::objects::{Meta, Object};

pub const FIELD_MANAGER: &str = "k8s-rightsizer";

const STRATEGIC_MERGE: &str = "application/strategic-merge-patch+json";
const EVENT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum WriteEffect {
    Stored,
    DryRun,
}

pub struct NewEvent {
    pub kind: EventType,
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Copy, serde::Serialize)]
pub enum EventType {
    Normal,
    Warning,
}

pub enum Updated<T> {
    Written(Arc<T>),
    /// The edit saw nothing to do on this version, perhaps because an attempt that went unanswered had landed.
    Declined(Arc<T>),
    /// Deleted, or replaced by another object of the same name.
    Gone,
}

impl<T> Updated<T> {
    pub fn object(self) -> Option<Arc<T>> {
        match self {
            Self::Written(object) | Self::Declined(object) => Some(object),
            Self::Gone => None,
        }
    }
}

impl Cluster {
    async fn write<T: Decode>(
        &self,
        method: Method,
        address: &Address,
        body: &Value,
        effect: WriteEffect,
    ) -> Result<T, ClusterError> {
        let (verb, kind) = match method {
            Method::PATCH if body.is_array() => ("patch", "application/json-patch+json"),
            Method::PATCH => ("patch", STRATEGIC_MERGE),
            Method::DELETE => ("delete", "application/json"),
            _ => ("create", "application/json"),
        };
        let url = address.url(&[
            ("fieldManager", FIELD_MANAGER),
            ("dryRun", if effect == WriteEffect::DryRun { "All" } else { "" }),
        ]);
        let body = Some((kind, body.to_string().into_bytes()));
        let call = Call { method, body, ..Call::get(format!("{verb} {address}"), url) };
        self.send_and_decode(&call, |json| T::one(address.api, json)).await
    }

    /// A strategic merge patch, or a JSON patch, that does not depend on what the object holds.
    pub async fn patch<T: Object>(&self, address: &Address, patch: &Value) -> Result<Arc<T>, ClusterError> {
        self.write(Method::PATCH, address, patch, WriteEffect::Stored).await.map(adopt)
    }

    /// Puts a patch to validation and admission control, and returns what would be stored.
    pub async fn dry_run_patch(&self, address: &Address, patch: &Value) -> Result<Value, ClusterError> {
        self.write(Method::PATCH, address, patch, WriteEffect::DryRun).await
    }

    /// Likewise for a new object.
    pub async fn dry_run_create<T: Object>(&self, address: &Address, object: &Value) -> Result<T, ClusterError> {
        self.write(Method::POST, address, object, WriteEffect::DryRun).await
    }

    /// Sends the patch that `edit` makes for `current`, guarded by its version. After a conflict it reads the object
    /// again and asks `edit` anew, so `edit` must return `None` once its work is done.
    pub async fn update<T: Object>(
        &self,
        address: &Address,
        mut current: Arc<T>,
        mut edit: impl FnMut(&T) -> Option<Value>,
    ) -> Result<Updated<T>, ClusterError> {
        let deadline = Instant::now() + self.retry_timeout;
        for conflicts in 0_u32.. {
            let Some(patch) = edit(&current) else { break };
            match self.patch(address, &guarded(patch, current.meta())).await {
                Ok(written) => return Ok(Updated::Written(written)),
                Err(error) if error.is_not_found() => return Ok(Updated::Gone),
                Err(error) if error.is_conflict() && Instant::now() < deadline => {}
                Err(error) => return Err(error),
            }
            // A controller that is busy with the object settles within moments, so the first retries do not wait.
            if conflicts > 2 {
                sleep(Duration::from_millis(fastrand::u64(..20 << conflicts.min(6)) / 4)).await;
            }
            match self.get::<T>(&address.clone().subresource("")).await? {
                Some(latest) if latest.meta().uid == current.meta().uid => current = latest,
                _ => return Ok(Updated::Gone),
            }
        }
        Ok(Updated::Declined(current))
    }

    pub(super) async fn create<T: Decode>(&self, address: &Address, body: &Value) -> Result<T, ClusterError> {
        self.write(Method::POST, address, body, WriteEffect::Stored).await
    }

    /// Deletes this very object. `false` when it is not there.
    pub async fn delete(&self, api: Api, object: &Meta) -> Result<bool, ClusterError> {
        self.delete_if(api, object, json!({"uid": object.uid})).await
    }

    /// Likewise, but only this very version of it.
    pub async fn delete_unchanged(&self, api: Api, object: &Meta) -> Result<bool, ClusterError> {
        self.delete_if(api, object, json!({"uid": object.uid, "resourceVersion": object.resource_version})).await
    }

    async fn delete_if(&self, api: Api, object: &Meta, preconditions: Value) -> Result<bool, ClusterError> {
        let address = api.object(object);
        was_there(
            self.write(Method::DELETE, &address, &json!({"preconditions": preconditions}), WriteEffect::Stored).await,
        )
    }

    /// The object stays visible until everything that it owns has gone.
    pub async fn delete_with_dependents(&self, address: &Address) -> Result<bool, ClusterError> {
        was_there(
            self.write(Method::DELETE, address, &json!({"propagationPolicy": "Foreground"}), WriteEffect::Stored).await,
        )
    }

    /// Removes this very pod if its disruption budget allows. `false` when it is not there.
    pub async fn evict(&self, pod: &Meta) -> Result<bool, ClusterError> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        });
        was_there(self.create(&Api::PODS.object(pod).subresource("eviction"), &eviction).await)
    }

    /// Leaves an Event on `subject`, an object reference. The trail is a courtesy, so a failure is only logged.
    pub async fn post_event(&self, subject: Value, NewEvent { kind, reason, message }: &NewEvent) {
        let (now, namespace) = (self.now(), subject["namespace"].as_str().unwrap_or_default());
        let name = subject["name"].as_str().unwrap_or_default();
        let event = json!({
            // A fixed name makes a retry harmless.
            "metadata": {"name": format!("{}.{:016x}", name[..name.floor_char_boundary(200)].trim_end_matches(['-', '.']), fastrand::u64(..))},
            "involvedObject": subject,
            "type": kind,
            "reason": reason,
            "message": words::shorten(&words::sentence(message), 1000),
            "source": {"component": FIELD_MANAGER},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let created = self.with_retry_timeout(EVENT_TIMEOUT).create(&Api::EVENTS.within(namespace), &event).await;
        if let Err(error) = was_there(created) {
            tracing::warn!("{error}");
        }
    }
}

/// Makes a patch end in a conflict on any other version of the object.
pub fn guarded(mut patch: Value, object: &Meta) -> Value {
    let version = &object.resource_version;
    match &mut patch {
        Value::Array(operations) => {
            operations.push(json!({"op": "add", "path": "/metadata/resourceVersion", "value": version}))
        }
        merge => merge["metadata"]["resourceVersion"] = version.as_str().into(),
    }
    patch
}

fn was_there(result: Result<IgnoredAny, ClusterError>) -> Result<bool, ClusterError> {
    match result {
        Err(error) if error.is_conflict() => Ok(false),
        other => Ok(found(other)?.is_some()),
    }
}
