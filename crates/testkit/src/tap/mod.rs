//! A wire tap: driver -> recorder -> scylla-proxy -> relay -> node.
//!
//! The recorder is apart from the proxy because frames that match a proxy rule may change places.
//! The relay is there because the proxy stops listening for good once a node refuses it.

mod connection;
mod fault;
mod sent;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla_proxy::{Node, Proxy, ShardAwareness, TransportFactory};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use self::fault::Fault;
pub use self::sent::{Kind, Sent, SentStatement, Value};
use crate::relay::Link;
use crate::server::front_address;
use crate::{Server, connect};

/// Each proxy is reached in memory, under this name; the port that it binds goes unused.
const PROXY: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

type PickFault = Box<dyn FnMut(&Sent) -> Option<Fault> + Send>;

struct State {
    sent: Vec<Sent>,
    texts: sent::Texts,
    pick_fault: PickFault,
    rules: Vec<fault::Rules>,
    is_released: watch::Sender<bool>,
}

/// Records what its sessions send, and makes chosen requests fail. Dropping it closes their connections.
///
/// The driver's own traffic (its control connection, `USE`, schema agreement) is left alone and
/// not recorded. The tap runs on the runtime that made it.
pub struct Tap {
    state: Arc<Mutex<State>>,
    builder: SessionBuilder,
    _recorders: JoinSet<()>,
    links: Vec<Link>,
}

impl std::fmt::Debug for Tap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(&self.links).finish()
    }
}

impl Tap {
    /// Taps every node of `server`. `scope` adjusts the settings of the tap's sessions.
    pub async fn start(
        server: &Server,
        scope: impl FnOnce(SessionBuilder) -> SessionBuilder,
    ) -> Self {
        let state = Arc::new(Mutex::new(State {
            sent: Vec::new(),
            texts: sent::Texts::new(),
            pick_fault: Box::new(|_| None),
            rules: Vec::new(),
            is_released: watch::Sender::new(false),
        }));
        let (mut links, mut fronts, mut recorders) = (Vec::new(), Vec::new(), JoinSet::new());
        for (node, &real) in server.addresses.iter().enumerate() {
            let link = Link::to(real, Duration::ZERO);
            let proxied = Node::new(link.address, PROXY, ShardAwareness::Unaware, None, None);
            let proxy = Proxy::new([proxied]).run().await.unwrap();
            let listener = TcpListener::bind(front_address(real)).await.unwrap();
            fronts.push(listener.local_addr().unwrap());
            links.push(link);
            let transport = proxy.transport_factory();
            state.lock().rules.push(fault::Rules::of(proxy));
            recorders.spawn(accept(node, listener, transport, state.clone()));
        }
        Self {
            state,
            builder: scope(server.builder_through(&fronts)),
            _recorders: recorders,
            links,
        }
    }

    /// The settings of [`session`](Self::session), to change and [`connect`] with.
    pub fn builder(&self) -> SessionBuilder {
        self.builder.clone()
    }

    /// A new session through the tap.
    pub async fn session(&self) -> Arc<Session> {
        connect(self.builder()).await
    }

    /// Removes and returns what was recorded, in order of arrival. A frame is there before its reply is.
    pub fn take(&self) -> Vec<Sent> {
        std::mem::take(&mut self.state.lock().sent)
    }

    /// As [`take`](Self::take), throwing PREPAREs away.
    pub fn take_requests(&self) -> Vec<Sent> {
        let mut sent = self.take();
        sent.retain(|sent| sent.kind != Kind::Prepare);
        sent
    }

    /// From now on `pick` chooses each recorded frame's fault, PREPAREs included. It must not call the tap.
    pub fn set_faults(&self, pick: impl FnMut(&Sent) -> Option<Fault> + Send + 'static) {
        self.state.lock().pick_fault = Box::new(pick);
    }

    /// Gives `fault` to the next `times` frames other than PREPAREs, in place of any earlier choice.
    pub fn fail_next(&self, times: usize, fault: Fault) {
        let mut faults = std::iter::repeat_n(fault, times);
        self.set_faults(move |sent| (sent.kind != Kind::Prepare).then(|| faults.next())?);
    }

    /// Lets go of the replies that [`Fault::HoldReply`] holds, now and from now on.
    pub fn release(&self) {
        self.state.lock().is_released.send_replace(true);
    }

    /// Ends all faults.
    pub fn clear_faults(&self) {
        self.set_faults(|_| None);
    }
}

async fn accept(
    node: usize,
    listener: TcpListener,
    transport: Arc<TransportFactory>,
    state: Arc<Mutex<State>>,
) {
    let mut connections = JoinSet::new();
    while let Ok((driver, _)) = listener.accept().await {
        let proxy = transport.connect(PROXY, None, None).unwrap();
        let state = state.clone();
        connections.spawn(connection::Connection::run(node, state, driver, proxy));
        while connections.try_join_next().is_some() {}
    }
}
