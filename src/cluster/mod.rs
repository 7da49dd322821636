//! The only holder of a `kube::Client`: reads, guarded writes and shared watches, all retried with deadlines.

mod access;
mod api;
mod client;
mod connect;
mod credentials;
mod decode;
mod error;
mod forwarded;
mod kubeconfig;
mod proxy;
mod read;
mod reflector;
mod tls;
mod transport;
mod write;

pub use access::Permission;
pub use api::{Address, Api};
pub use client::http_client;
pub use connect::{Connection, Identity};
pub use decode::{Decode, Page};
pub use error::{ClusterError, found};
pub use reflector::{Reflector, Store};
pub use transport::Cluster;
pub use write::{EventType, FIELD_MANAGER, NewEvent, Updated, guarded};
