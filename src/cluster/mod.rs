//! The only holder of a `kube::Client`: reads, guarded writes and shared watches, all retried with deadlines.

mod access;
mod api;
mod client;
mod connect;
mod error;
mod feed;
mod forwarded;
mod kubeconfig;
mod proxy;
mod read;
mod tls;
mod transport;
mod write;

pub use access::Permission;
pub use api::{Address, Api};
pub use connect::{Connection, Identity};
pub use error::{ClusterError, found};
pub use feed::{Feed, Store};
pub use transport::Cluster;
pub use write::{FIELD_MANAGER, Updated};
