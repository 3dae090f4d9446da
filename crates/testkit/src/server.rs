//! Where the nodes are, and sessions on them.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::cluster::Node;
use tokio::sync::OnceCell;

/// The address in `CASSANDRA_URI`. Panics, naming the command to run, if there is none.
pub fn uri() -> String {
    let uri = std::env::var("CASSANDRA_URI").unwrap_or_default();
    assert!(
        !uri.is_empty(),
        "this needs a Cassandra server, and CASSANDRA_URI is not set. Run:\n\n    \
         scripts/with-cassandra cargo test --workspace --all-features\n"
    );
    uri
}

/// A session with default settings on the cluster in `CASSANDRA_URI`.
pub async fn session() -> Arc<Session> {
    connect(SessionBuilder::new().known_node(uri())).await
}

/// Builds a session.
pub async fn connect(builder: SessionBuilder) -> Arc<Session> {
    match Box::pin(builder.build()).await {
        Ok(session) => Arc::new(session),
        Err(error) => panic!(
            "no Cassandra at {:?}: {error}\nTo start one, unset CASSANDRA_URI and run:\n\n    \
             scripts/with-cassandra cargo test --workspace --all-features\n",
            builder.config.known_nodes
        ),
    }
}

/// The nodes of a running cluster, numbered from 0 in order of address.
#[derive(Clone, Debug)]
pub struct Server {
    pub(crate) addresses: Vec<SocketAddr>,
    /// Whether the data goes when the test ends, so that nothing needs dropping.
    pub(crate) private: bool,
}

impl Server {
    /// The cluster in `CASSANDRA_URI`.
    pub async fn shared() -> &'static Server {
        static SHARED: OnceCell<Server> = OnceCell::const_new();
        let discover = || async {
            let builder = SessionBuilder::new().known_node(uri());
            let session = connect(builder.fetch_schema_metadata(false)).await;
            let state = session.get_cluster_state();
            let nodes = state.get_nodes_info().iter();
            let mut addresses: Vec<_> = nodes
                .map(|node| SocketAddr::new(node.address.ip(), node.address.port()))
                .collect();
            addresses.sort();
            Server {
                addresses,
                private: false,
            }
        };
        SHARED.get_or_init(discover).await
    }

    /// Each node's client address.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// The number of one of the driver's nodes, whether its session is tapped or not.
    pub fn index_of(&self, node: &Node) -> usize {
        let mut addresses = self.addresses.iter();
        let index = addresses.position(|address| address.ip() == node.address.ip());
        index.expect("the node belongs to this cluster")
    }

    /// Default session settings for this cluster.
    pub fn builder(&self) -> SessionBuilder {
        SessionBuilder::new().known_nodes_addr(&self.addresses)
    }

    /// A session that reads no schema, which makes it quick to open and its DDL quick.
    pub(crate) fn admin(&self) -> SessionBuilder {
        let patient = scylla::client::execution_profile::ExecutionProfile::builder()
            .request_timeout(Some(Duration::from_secs(120)));
        self.builder()
            .default_execution_profile_handle(patient.build().into_handle())
            .fetch_schema_metadata(false)
            .refresh_metadata_on_auto_schema_agreement(false)
            .schema_agreement_interval(Duration::from_millis(50))
    }

    /// Session settings that reach each node only through its stand-in in `fronts`.
    pub(crate) fn builder_through(&self, fronts: &[SocketAddr]) -> SessionBuilder {
        // The driver pairs a peer's IP with the port of its control connection, which may be any front's.
        let mut translation = HashMap::new();
        for (real, front) in self.addresses.iter().zip(fronts) {
            for port in fronts.iter().map(SocketAddr::port).chain([real.port()]) {
                translation.insert(SocketAddr::new(real.ip(), port), *front);
            }
        }
        SessionBuilder::new()
            .known_nodes_addr(fronts)
            .address_translator(Arc::new(translation))
    }
}

/// Where a stand-in for `real` listens: any free port, on the node's own IP if that is loopback.
pub(crate) fn front_address(real: SocketAddr) -> SocketAddr {
    let ip = Some(real.ip()).filter(IpAddr::is_loopback);
    SocketAddr::new(ip.unwrap_or(Ipv4Addr::LOCALHOST.into()), 0)
}
