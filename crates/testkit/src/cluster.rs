//! Private nodes that a test may kill, run by `scripts/with-cassandra --control`.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::spawn_blocking;

use crate::{Keyspace, Server};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/with-cassandra");

/// Nodes take so much CPU to start that two clusters at once are slower than in turn.
static ONE_AT_A_TIME: Semaphore = Semaphore::const_new(1);

/// The settings of a private cluster.
#[derive(Debug)]
#[must_use]
pub struct ClusterBuilder {
    arguments: Vec<String>,
}

impl ClusterBuilder {
    fn with(mut self, argument: String) -> Self {
        self.arguments.push(argument);
        self
    }

    /// Sets a key of `cassandra.yaml`.
    pub fn set(self, key: &str, value: impl std::fmt::Display) -> Self {
        self.with(format!("--set={key}: {value}"))
    }

    /// Gives each node this many random tokens, in place of one evenly spaced.
    pub fn tokens(self, tokens: usize) -> Self {
        self.with(format!("--tokens={tokens}"))
    }

    /// Syncs the commit log before each write is acknowledged, so that a kill loses none.
    pub fn durable(self) -> Self {
        self.with("--durable".into())
    }

    /// Sets each node's heap, which is otherwise `768m`.
    pub fn heap(self, size: &str) -> Self {
        self.with(format!("--heap={size}"))
    }

    /// Runs `"4.1"` or `"5.0"`, whichever version the suite was started on.
    pub fn version(self, version: &str) -> Self {
        self.with(format!("--version={version}"))
    }

    /// Waits until this process has no other private cluster, then until all nodes see each other.
    pub async fn start(self) -> Cluster {
        let turn = ONE_AT_A_TIME.acquire().await.unwrap();
        let start = move || {
            let mut child = Command::new(SCRIPT)
                .args(["--control", "--heap=768m"])
                .args(self.arguments)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .expect("scripts/with-cassandra runs");
            let mut script = Script {
                replies: BufReader::new(child.stdout.take().unwrap()),
                child,
                _turn: turn,
            };
            let reply = script.reply();
            let (directory, addresses) = reply.trim_end().split_once('\t').unwrap();
            let addresses = addresses.split(' ').map(|word| word.parse().unwrap());
            Cluster {
                directory: directory.strip_prefix("ready ").unwrap().into(),
                server: Server {
                    addresses: addresses.collect(),
                    private: true,
                },
                script: Arc::new(Mutex::new(script)),
            }
        };
        spawn_blocking(start).await.expect("the cluster starts")
    }
}

#[derive(Debug)]
struct Script {
    child: Child,
    replies: BufReader<ChildStdout>,
    _turn: SemaphorePermit<'static>,
}

impl Script {
    fn reply(&mut self) -> String {
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "with-cassandra failed; see its message");
        line
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        // Waiting closes the script's input, at which it stops the nodes.
        let _ = self.child.wait();
    }
}

/// Nodes on loopback addresses of their own, numbered from 0. They stop when this is dropped.
#[derive(Debug)]
pub struct Cluster {
    server: Server,
    directory: PathBuf,
    script: Arc<Mutex<Script>>,
}

impl Cluster {
    /// Settings for a cluster of this many nodes.
    pub fn nodes(nodes: usize) -> ClusterBuilder {
        ClusterBuilder {
            arguments: vec![format!("--nodes={nodes}")],
        }
    }

    /// Where the nodes are.
    pub fn server(&self) -> &Server {
        &self.server
    }

    /// A fresh keyspace on these nodes, in which `statements` have run.
    pub async fn keyspace(&self, replication: usize, statements: &[&str]) -> Keyspace {
        Keyspace::on(&self.server, replication, statements).await
    }

    /// Kills a node with SIGKILL, keeping its data. Its peers take some seconds to notice.
    pub async fn kill(&self, node: usize) {
        self.order("kill", node).await;
    }

    /// Kills a node if it runs, and starts it on its data. Sessions reconnect in their own time.
    pub async fn restart(&self, node: usize) {
        self.order("restart", node).await;
    }

    /// Stops a node with SIGSTOP: its connections stay open and it answers nothing.
    pub async fn freeze(&self, node: usize) {
        self.order("freeze", node).await;
    }

    /// Lets a frozen node go on, and waits until its peers see it.
    pub async fn thaw(&self, node: usize) {
        self.order("thaw", node).await;
    }

    /// All that a node has logged, over restarts too.
    pub fn log(&self, node: usize) -> String {
        let home = self.directory.join((node + 1).to_string());
        let mut log = std::fs::read(home.join("earlier.log")).unwrap_or_default();
        log.extend(std::fs::read(home.join("log")).expect("the node has a log"));
        String::from_utf8_lossy(&log).into_owned()
    }

    async fn order(&self, verb: &'static str, node: usize) {
        let script = self.script.clone();
        let order = move || {
            let mut script = script.lock();
            let input = script.child.stdin.as_mut().unwrap();
            writeln!(input, "{verb} {}", node + 1).unwrap();
            script.reply();
        };
        spawn_blocking(order).await.expect("the order is obeyed");
    }
}
