//! Watches. Everyone who asks for the same collection shares one, and it ends with its last reader.
//!
//! kube's own watcher takes five minutes to notice a dead connection and does not say when it is behind, and both
//! would delay a rollback.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::read::adopt;
use super::transport::{Call, backoff};
use super::{Address, Cluster, ClusterError};
use crate::objects::{Named, Object};

/// The server ends each watch after this long, so one that outlives it by [`OVERDUE`] is dead.
const WATCH_SECONDS: u64 = 15;
const OVERDUE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Reflectors(Mutex<BTreeMap<Address, Box<dyn Any + Send>>>);

/// The watched objects as last seen.
pub struct Store<T> {
    /// By group, then UID.
    objects: BTreeMap<String, BTreeMap<String, Arc<T>>>,
    groups: HashMap<String, String>,
    listed: bool,
    /// Why the store may be behind right now.
    pub error: Option<ClusterError>,
}

impl<T: Object> Store<T> {
    fn empty() -> Self {
        Self { objects: BTreeMap::new(), groups: HashMap::new(), listed: false, error: None }
    }

    pub fn group(&self, group: &str) -> impl Iterator<Item = &Arc<T>> + use<'_, T> {
        self.objects.get(group).into_iter().flat_map(BTreeMap::values)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<T>> {
        self.objects.values().flat_map(BTreeMap::values)
    }

    fn remove(&mut self, uid: &str) {
        if let Some(group) = self.groups.remove(uid)
            && self.objects.get_mut(&group).is_some_and(|members| members.remove(uid).is_some() && members.is_empty())
        {
            self.objects.remove(&group);
        }
    }

    fn insert(&mut self, object: Arc<T>) {
        let uid = object.meta().uid.clone();
        self.remove(&uid);
        self.groups.insert(uid.clone(), object.group().to_owned());
        self.objects.entry(object.group().to_owned()).or_default().insert(uid, object);
    }
}

pub struct Reflector<T>(watch::Receiver<Store<T>>);

impl<T> Reflector<T> {
    pub fn peek<R>(&self, read: impl FnOnce(&Store<T>) -> R) -> R {
        read(&self.0.borrow())
    }

    /// Returns at once if the store has changed since this last returned.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

impl Cluster {
    /// Returns once the collection has been listed.
    pub async fn reflector<T: Object>(&self, address: &Address) -> Result<Reflector<T>, ClusterError> {
        let mut receiver = self.subscribe::<T>(address);
        let failure = match receiver.wait_for(|store| store.listed || store.error.is_some()).await {
            Ok(store) => store.error.clone().filter(|_| !store.listed),
            Err(_) => Some(ClusterError::new(format!("watch {address}"), "the watch ended")),
        };
        failure.map_or(Ok(Reflector(receiver)), Err)
    }

    fn subscribe<T: Object>(&self, address: &Address) -> watch::Receiver<Store<T>> {
        let mut reflectors = self.shared.reflectors.0.lock().unwrap_or_else(PoisonError::into_inner);
        let running = reflectors.get(address).and_then(|sender| sender.downcast_ref::<watch::Sender<Store<T>>>());
        if let Some(sender) = running {
            return sender.subscribe();
        }
        let (sender, receiver) = watch::channel(Store::empty());
        reflectors.insert(address.clone(), Box::new(sender.clone()));
        let (cluster, address) = (self.clone(), address.clone());
        tokio::spawn(async move {
            let unread = async {
                loop {
                    sender.closed().await;
                    // Checked under the lock, so that a reader who has just subscribed is not left with a dead reflector.
                    let mut reflectors = cluster.shared.reflectors.0.lock().unwrap_or_else(PoisonError::into_inner);
                    if sender.is_closed() {
                        reflectors.remove(&address);
                        return;
                    }
                }
            };
            tokio::select! {
                () = cluster.keep_current(&address, &sender) => {}
                () = unread => {}
            }
        });
        receiver
    }

    async fn keep_current<T: Object>(&self, address: &Address, store: &watch::Sender<Store<T>>) {
        let (mut version, mut pauses) = (String::new(), backoff());
        loop {
            let started = Instant::now();
            let result = if version.is_empty() {
                self.relist(address, store).await.map(|listed| version = listed)
            } else {
                let deadline = started + Duration::from_secs(WATCH_SECONDS) + OVERDUE;
                let result = timeout_at(deadline, self.follow(address, store, &mut version)).await;
                if result.is_err() {
                    self.renew_client(started).await;
                }
                // A watch that keeps ending at once must not become a busy loop.
                if started.elapsed() < Duration::from_secs(1) {
                    sleep(Duration::from_millis(100)).await;
                }
                result.unwrap_or_else(|_| {
                    Err(ClusterError::new(format!("watch {address}"), "the connection went silent"))
                })
            };
            match result {
                Ok(()) if started.elapsed() > Duration::from_secs(1) => pauses = backoff(),
                Ok(()) => {}
                Err(error) => {
                    tracing::debug!("{error}; listing again");
                    self.follows_outage(&error);
                    let pause = error.retry_after.max(pauses.next()).unwrap_or_default();
                    store.send_modify(|store| store.error = Some(error));
                    version.clear();
                    sleep(pause).await;
                }
            }
        }
    }

    async fn relist<T: Object>(
        &self,
        address: &Address,
        store: &watch::Sender<Store<T>>,
    ) -> Result<String, ClusterError> {
        let (objects, version) = self.list_as(address, "application/json").await?;
        store.send_modify(|store| {
            *store = Store { listed: true, ..Store::empty() };
            objects.into_iter().for_each(|object| store.insert(object));
        });
        Ok(version)
    }

    async fn follow<T: Object>(
        &self,
        address: &Address,
        store: &watch::Sender<Store<T>>,
        version: &mut String,
    ) -> Result<(), ClusterError> {
        #[derive(Deserialize)]
        struct Line<'a> {
            #[serde(rename = "type")]
            kind: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        let seconds = WATCH_SECONDS.to_string();
        let url = address.url(&[
            ("watch", "true"),
            ("resourceVersion", version),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &seconds),
        ]);
        let slot = self.shared.watch_slots.try_acquire();
        let call =
            Call { is_stream: true, has_own_connection: slot.is_err(), ..Call::get(format!("watch {address}"), url) };
        let garbled = |_| ClusterError::new(&call.action, "an event could not be understood");
        let (mut body, mut buffer) = (self.open(&call).await?.into_body(), Vec::new());
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| ClusterError::from_transport(&call.action, &error))?;
            buffer.extend_from_slice(frame.data_ref().map_or(&[][..], |data| data));
            let complete = buffer.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
            for line in buffer[..complete].split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
                let Line { kind, object } = serde_json::from_slice(line).map_err(garbled)?;
                match kind {
                    "ERROR" => return Err(ClusterError::refused(&call.action, 410, object.get().as_bytes())),
                    "BOOKMARK" => {
                        *version =
                            serde_json::from_str::<Named>(object.get()).map_err(garbled)?.metadata.resource_version;
                    }
                    _ => {
                        let object = adopt(T::one(address.api, object.get().as_bytes()).map_err(garbled)?);
                        version.clone_from(&object.meta().resource_version);
                        store.send_modify(|store| {
                            if kind == "DELETED" { store.remove(&object.meta().uid) } else { store.insert(object) }
                        });
                    }
                }
            }
            buffer.drain(..complete);
        }
        Ok(())
    }
}
