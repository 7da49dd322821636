//! Sends one request until it is answered or the retry timeout runs out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use http::{Method, Response, header};
use http_body_util::BodyExt;
use jiff::{SignedDuration, Timestamp};
use kube::client::Body;
use serde::de::DeserializeOwned;
use tokio::sync::{OnceCell, RwLock, Semaphore};
use tokio::time::{Instant, sleep, timeout};

use super::client::OwnConnection;
use super::reflector::Reflectors;
use super::{Api, ClusterError, Connection, Identity, Permission};

const REQUESTS_IN_FLIGHT: usize = 16;
/// A load balancer may allow only a hundred streams on a connection, and a rollback must never queue behind watches.
const WATCHES_ON_ONE_CONNECTION: usize = 48;
/// Doubles with each silent attempt, since an admission webhook may really take 30 s.
const FIRST_ATTEMPT: Duration = Duration::from_secs(10);
/// A restarted API server forbids everything until it has loaded its roles.
const WARM_UP: Duration = Duration::from_secs(20);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Cluster {
    pub(super) shared: Arc<Shared>,
    /// How long a request is retried.
    pub(super) retry_timeout: Duration,
}

pub(super) struct Shared {
    connection: Connection,
    identity: Identity,
    /// What `/apis` answered on connecting, and what has been asked since about each custom resource.
    pub groups: OnceCell<serde_json::Value>,
    pub served: tokio::sync::Mutex<BTreeMap<Api, bool>>,
    /// What access reviews have allowed. A refusal is not kept, since someone may cure it while a guard runs.
    pub granted: Mutex<BTreeSet<Permission>>,
    /// With the time that it was built.
    client: RwLock<(kube::Client, Instant)>,
    slots: Semaphore,
    pub watch_slots: Semaphore,
    requests: AtomicU64,
    quickest_answer_ms: AtomicU64,
    clock_offset_seconds: AtomicI64,
    /// When a connection last failed.
    last_outage: Mutex<Option<Instant>>,
    pub reflectors: Reflectors,
}

pub(super) struct Call {
    pub action: String,
    pub method: Method,
    pub url: String,
    pub accept: &'static str,
    pub body: Option<(&'static str, Vec<u8>)>,
    /// Compression would hold back its lines.
    pub is_stream: bool,
    pub has_own_connection: bool,
}

impl Call {
    pub fn get(action: String, url: String) -> Self {
        Self {
            action,
            method: Method::GET,
            url,
            accept: "application/json",
            body: None,
            is_stream: false,
            has_own_connection: false,
        }
    }
}

pub(super) fn backoff() -> impl Iterator<Item = Duration> {
    let builder =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(50)).with_max_delay(Duration::from_millis(1500));
    builder.with_jitter().without_max_times().build()
}

impl Cluster {
    pub async fn connect(connection: &Connection) -> Result<Self, ClusterError> {
        let cluster = Self::sign_in(connection).await?;
        cluster.reach().await?;
        Ok(cluster)
    }

    /// Sends nothing. [`Self::reach`] must come before any other use.
    pub async fn sign_in(connection: &Connection) -> Result<Self, ClusterError> {
        let (client, identity) = connection.open(None).await?;
        let shared = Shared {
            // Pinned, so that switching context in another terminal cannot redirect a run.
            connection: identity.context.as_ref().map_or_else(|| connection.clone(), |context| connection.to(context)),
            identity,
            groups: OnceCell::new(),
            served: Default::default(),
            granted: Mutex::default(),
            client: RwLock::new((client, Instant::now())),
            slots: Semaphore::new(REQUESTS_IN_FLIGHT),
            watch_slots: Semaphore::new(WATCHES_ON_ONE_CONNECTION),
            requests: AtomicU64::new(0),
            quickest_answer_ms: AtomicU64::new(FIRST_CONTACT_TIMEOUT.as_millis() as u64),
            clock_offset_seconds: AtomicI64::new(0),
            last_outage: Mutex::default(),
            reflectors: Reflectors::default(),
        };
        Ok(Self { shared: Arc::new(shared), retry_timeout: DEFAULT_TIMEOUT })
    }

    /// The first request, which gives up soon. Once it has been answered, this does nothing.
    pub async fn reach(&self) -> Result<(), ClusterError> {
        let call = Call::get(format!("reach the cluster {}", self.identity()), "/apis".to_owned());
        let ask = async || self.with_retry_timeout(FIRST_CONTACT_TIMEOUT).send(&call).await;
        self.shared.groups.get_or_try_init(ask).await.map(drop)
    }

    pub fn with_retry_timeout(&self, retry_timeout: Duration) -> Self {
        Self { shared: self.shared.clone(), retry_timeout }
    }

    pub fn retry_timeout(&self) -> Duration {
        self.retry_timeout
    }

    pub fn identity(&self) -> &Identity {
        &self.shared.identity
    }

    pub fn requests_sent(&self) -> u64 {
        self.shared.requests.load(Relaxed)
    }

    /// The time that the network takes, without that of a busy server.
    pub fn round_trip(&self) -> Duration {
        Duration::from_millis(self.shared.quickest_answer_ms.load(Relaxed))
    }

    /// The API server's time. Ages are compared with its timestamps, and a laptop's clock may be far off.
    pub fn now(&self) -> Timestamp {
        let offset = SignedDuration::from_secs(self.shared.clock_offset_seconds.load(Relaxed));
        Timestamp::now().checked_add(offset).unwrap_or_else(|_| Timestamp::now())
    }

    /// Notes a failed connection, and says whether a refusal came so soon after one that it means nothing yet.
    pub(super) fn follows_outage(&self, error: &ClusterError) -> bool {
        let mut last = self.shared.last_outage.lock().unwrap_or_else(PoisonError::into_inner);
        if error.code.is_none() {
            *last = Some(Instant::now());
        }
        error.lacks_permission() && last.is_some_and(|at| at.elapsed() < WARM_UP)
    }

    pub(super) async fn send<T: DeserializeOwned>(&self, call: &Call) -> Result<T, ClusterError> {
        self.send_and_decode(call, |json| serde_json::from_slice(json)).await
    }

    /// Every write is guarded or repeatable, so writes are retried like reads.
    pub(super) async fn send_and_decode<T>(
        &self,
        call: &Call,
        decode: impl Fn(&[u8]) -> serde_json::Result<T> + Copy,
    ) -> Result<T, ClusterError> {
        let (mut deadline, mut allowance, mut pauses) = (None, FIRST_ATTEMPT, backoff());
        loop {
            let slot = self.shared.slots.acquire().await;
            let started = Instant::now();
            let deadline = *deadline.get_or_insert(started + self.retry_timeout);
            let error = match timeout(allowance, self.exchange(call, decode)).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error)) => error,
                Err(_) => {
                    self.renew_client(started).await;
                    let error = ClusterError::new(&call.action, format!("no answer in {} s", allowance.as_secs()));
                    allowance = (allowance * 2).min(4 * FIRST_ATTEMPT);
                    error
                }
            };
            drop(slot);
            let pause = error.retry_after.max(pauses.next()).unwrap_or_default();
            if !(self.follows_outage(&error) || error.is_transient()) || Instant::now() + pause > deadline {
                return Err(error);
            }
            tracing::debug!("{error}; trying again");
            sleep(pause).await;
        }
    }

    async fn exchange<T>(
        &self,
        call: &Call,
        decode: impl Fn(&[u8]) -> serde_json::Result<T>,
    ) -> Result<T, ClusterError> {
        let body = read_body(call, self.open(call).await?).await?;
        decode(body.as_ref()).map_err(|error| {
            let mut error = ClusterError::new(
                &call.action,
                format!("the answer could not be understood ({:?} at byte {})", error.classify(), error.column()),
            );
            error.is_final = body.as_ref().ends_with(b"}\n");
            error
        })
    }

    /// One attempt, up to the headers of a successful answer.
    pub(super) async fn open(&self, call: &Call) -> Result<Response<Body>, ClusterError> {
        let mut request =
            http::Request::builder().method(&call.method).uri(&call.url).header(header::ACCEPT, call.accept);
        if call.is_stream {
            request = request.header(header::ACCEPT_ENCODING, "identity");
        }
        if call.has_own_connection {
            request = request.extension(OwnConnection);
        }
        let request = match &call.body {
            Some((kind, body)) => request.header(header::CONTENT_TYPE, *kind).body(Body::from(body.clone())),
            None => request.body(Body::empty()),
        };
        let request = request.map_err(|error| ClusterError::unanswered(&call.action, &error))?;
        let (client, started) = (self.shared.client.read().await.0.clone(), Instant::now());
        self.shared.requests.fetch_add(1, Relaxed);
        let response =
            client.send(request).await.map_err(|error| ClusterError::from_transport(&call.action, &error))?;
        self.shared.quickest_answer_ms.fetch_min(started.elapsed().as_millis() as u64, Relaxed);
        let code = response.status().as_u16();
        tracing::debug!("{} {} {code} {} ms", call.method, call.url, started.elapsed().as_millis());
        let headers = response.headers();
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        if response.status().is_success() {
            if let Some(date) = header(header::DATE).and_then(|date| jiff::fmt::rfc2822::parse(date).ok()) {
                // The header is in whole seconds and was written while we waited, so that much is no offset.
                let offset = date.timestamp().duration_since(Timestamp::now()).as_secs();
                let is_explained = (-2 - started.elapsed().as_secs().cast_signed()..=2).contains(&offset);
                self.shared.clock_offset_seconds.store(if is_explained { 0 } else { offset }, Relaxed);
            }
            return Ok(response);
        }
        let retry_after = header(header::RETRY_AFTER).and_then(|seconds| seconds.parse::<u16>().ok());
        if code == 401 {
            self.renew_client(started).await;
        }
        let mut error = ClusterError::refused(&call.action, code, read_body(call, response).await?.as_ref());
        error.retry_after = retry_after.map(|seconds| Duration::from_secs(seconds.into()));
        Err(error)
    }

    /// Gets fresh credentials and drops pooled connections, unless that was done since the failed request began.
    pub(super) async fn renew_client(&self, failed_since: Instant) {
        let mut client = self.shared.client.write().await;
        if client.1 > failed_since {
            return;
        }
        match self.shared.connection.open(Some(failed_since)).await {
            Ok((renewed, identity)) if identity.server == self.identity().server => *client = (renewed, Instant::now()),
            Ok(_) => tracing::warn!("the kubeconfig now names another server; staying with {}", self.identity()),
            Err(error) => tracing::debug!("{error}"),
        }
    }
}

async fn read_body(call: &Call, response: Response<Body>) -> Result<impl AsRef<[u8]> + use<>, ClusterError> {
    let body = response.into_body().collect().await;
    Ok(body.map_err(|error| ClusterError::from_transport(&call.action, &error))?.to_bytes())
}
