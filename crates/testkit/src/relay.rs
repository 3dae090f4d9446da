//! A byte-level TCP relay that adds delay. It runs on threads, as tokio's timers round up to 1 ms.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;

use crate::server::front_address;
use crate::{Server, connect};

/// Reads held in each direction, after which the sender feels back-pressure.
const CHUNKS_HELD: usize = 1024;

/// A relay to every node of a cluster. Dropping it closes its connections.
pub struct Relay {
    links: Vec<Link>,
    builder: SessionBuilder,
}

impl std::fmt::Debug for Relay {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(&self.links).finish()
    }
}

impl Relay {
    pub(crate) fn start(
        server: &Server,
        round_trip: Duration,
        scope: impl FnOnce(SessionBuilder) -> SessionBuilder,
    ) -> Self {
        let nodes = server.addresses.iter();
        let links: Vec<_> = nodes.map(|&node| Link::to(node, round_trip)).collect();
        let fronts: Vec<_> = links.iter().map(|link| link.address).collect();
        let builder = scope(server.builder_through(&fronts));
        Self { links, builder }
    }

    /// The settings of [`session`](Self::session), to change and [`connect`] with.
    pub fn builder(&self) -> SessionBuilder {
        self.builder.clone()
    }

    /// A new session through the relay.
    pub async fn session(&self) -> Arc<Session> {
        connect(self.builder()).await
    }

    /// Holds all bytes, both ways, until [`resume`](Self::resume). Connections stay open.
    pub fn stall(&self) {
        self.links.iter().for_each(|link| link.set_stalled(true));
    }

    /// As [`stall`](Self::stall), for one node.
    pub fn stall_node(&self, node: usize) {
        self.links[node].set_stalled(true);
    }

    /// Delivers what was held, and carries on.
    pub fn resume(&self) {
        self.links.iter().for_each(|link| link.set_stalled(false));
    }
}

/// The relay to one address.
#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) address: SocketAddr,
    gate: Arc<Gate>,
}

#[derive(Debug, Default)]
struct Gate {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    stalled: bool,
    closed: bool,
    sockets: Vec<std::sync::Weak<TcpStream>>,
}

impl Link {
    pub(crate) fn to(target: SocketAddr, round_trip: Duration) -> Self {
        let listener = TcpListener::bind(front_address(target)).unwrap();
        let link = Self {
            address: listener.local_addr().unwrap(),
            gate: Arc::default(),
        };
        let gate = link.gate.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if gate.state.lock().closed {
                    break;
                }
                // While the target is down, the client sees its connection close.
                let _ = join(client, target, round_trip / 2, &gate);
            }
        });
        link
    }

    fn set_stalled(&self, stalled: bool) {
        self.gate.state.lock().stalled = stalled;
        self.gate.changed.notify_all();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let mut state = self.gate.state.lock();
        state.closed = true;
        for socket in state.sockets.iter().filter_map(|socket| socket.upgrade()) {
            let _ = socket.shutdown(Shutdown::Both);
        }
        drop(state);
        self.set_stalled(false);
        // Wakes the accepting thread, so that it ends.
        let _ = TcpStream::connect(self.address);
    }
}

fn join(client: TcpStream, to: SocketAddr, delay: Duration, gate: &Arc<Gate>) -> io::Result<()> {
    let (client, server) = (Arc::new(client), Arc::new(TcpStream::connect(to)?));
    for (from, to) in [(&client, &server), (&server, &client)] {
        to.set_nodelay(true)?;
        gate.state.lock().sockets.push(Arc::downgrade(from));
        let (sender, receiver) = mpsc::sync_channel(CHUNKS_HELD);
        let (from, to, gate) = (from.clone(), to.clone(), gate.clone());
        thread::spawn(move || receive(&from, delay, &sender));
        thread::spawn(move || deliver(&receiver, &gate, &to));
    }
    Ok(())
}

type Chunk = (Instant, Vec<u8>);

fn receive(mut from: &TcpStream, delay: Duration, chunks: &mpsc::SyncSender<Chunk>) {
    let mut buffer = vec![0; 64 * 1024];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let chunk = (Instant::now() + delay, buffer[..length].to_vec());
        if chunks.send(chunk).is_err() {
            break;
        }
        // scylla-proxy leaves Nagle's algorithm on, and would wait 40 ms for a delayed ACK.
        #[cfg(target_os = "linux")]
        if delay.is_zero() {
            let _ = socket2::SockRef::from(from).set_tcp_quickack(true);
        }
    }
}

fn deliver(chunks: &mpsc::Receiver<Chunk>, gate: &Gate, mut to: &TcpStream) {
    // A sleep overshoots by the kernel's timer slack and a wake-up.
    const OVERSHOOT: Duration = Duration::from_micros(60);
    for (due, bytes) in chunks {
        thread::sleep(due.saturating_duration_since(Instant::now() + OVERSHOOT));
        gate.changed
            .wait_while(&mut gate.state.lock(), |state| state.stalled);
        if to.write_all(&bytes).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn echo_through(round_trip: Duration) -> (Link, TcpStream) {
        let echo = TcpListener::bind("127.0.0.1:0").unwrap();
        let link = Link::to(echo.local_addr().unwrap(), round_trip);
        thread::spawn(move || {
            let (socket, _) = echo.accept().unwrap();
            let _ = io::copy(&mut &socket, &mut &socket);
        });
        let client = TcpStream::connect(link.address).unwrap();
        (link, client)
    }

    #[test]
    fn adds_the_round_trip() {
        let (_link, mut client) = echo_through(Duration::from_millis(2));
        let mut trips: Vec<_> = (0..100)
            .map(|_| {
                let start = Instant::now();
                client.write_all(b"x").unwrap();
                client.read_exact(&mut [0]).unwrap();
                start.elapsed()
            })
            .collect();
        trips.sort();
        println!("fastest {:?}, median {:?}", trips[0], trips[50]);
        assert!(trips[0] > Duration::from_micros(1850), "{trips:?}");
    }

    #[test]
    fn holds_bytes_while_stalled_and_closes_when_dropped() {
        let (link, mut client) = echo_through(Duration::ZERO);
        link.set_stalled(true);
        client.write_all(b"x").unwrap();
        let a_while = Some(Duration::from_millis(50));
        client.set_read_timeout(a_while).unwrap();
        assert!(client.read(&mut [0]).is_err());

        client.set_read_timeout(None).unwrap();
        link.set_stalled(false);
        assert_eq!(client.read(&mut [0]).unwrap(), 1);
        drop(link);
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
    }
}
