//! Keyspaces for one test, and keyspaces whose data outlasts a run.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Once};
use std::time::{Duration, UNIX_EPOCH};

use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;

use crate::{Relay, Server, Tap, connect};

const FRESH_PREFIX: &str = "qg_test_";

/// Longer than any test, so a fresh keyspace this old belongs to a run that has ended.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// A keyspace with its tables. It holds no connection, so tests may share one in a `static`.
///
/// Its sessions `USE` it and read no other keyspace's schema. For a session that knows every
/// keyspace, build one from [`Server::builder`].
#[derive(Debug)]
pub struct Keyspace {
    server: Server,
    name: String,
    drop_at_end: bool,
}

impl Keyspace {
    /// A fresh keyspace on `CASSANDRA_URI` with replication factor 1, in which `statements` have run.
    ///
    /// It is dropped with this value. One that never is, a later run removes.
    pub async fn new(statements: &[&str]) -> Self {
        Self::on(Server::shared().await, 1, statements).await
    }

    /// As [`new`](Self::new), on any cluster and with any replication factor.
    pub async fn on(server: &Server, replication: usize, statements: &[&str]) -> Self {
        let keyspace = Self {
            server: server.clone(),
            name: format!("{FRESH_PREFIX}{}_{:08x}", now(), rand::random::<u32>()),
            drop_at_end: !server.private,
        };
        let admin = connect(server.admin()).await;
        keyspace.create(&admin, replication, statements).await;
        keyspace
    }

    /// A keyspace on `CASSANDRA_URI` that stays, so that `load` runs once per server.
    ///
    /// Other `statements` give another keyspace. When only `load` changes, change `label`.
    pub async fn kept(
        label: &str,
        replication: usize,
        statements: &[&str],
        load: impl AsyncFnOnce(Arc<Session>),
    ) -> Self {
        let mut hasher = DefaultHasher::new();
        (replication, statements).hash(&mut hasher);
        let keyspace = Self {
            server: Server::shared().await.clone(),
            name: format!("qg_{label}_{:08x}", hasher.finish() as u32),
            drop_at_end: false,
        };
        let (name, admin) = (&keyspace.name, connect(keyspace.server.admin()).await);
        // The marker comes last, so a load that was cut short is done again.
        let marker = "SELECT type_name FROM system_schema.types \
                      WHERE keyspace_name = ? AND type_name = 'load_finished'";
        let found = admin.query_unpaged(marker, (name,)).await.unwrap();
        if found.into_rows_result().unwrap().rows_num() == 0 {
            run(&admin, &format!("DROP KEYSPACE IF EXISTS {name}")).await;
            keyspace.create(&admin, replication, statements).await;
            load(keyspace.session().await).await;
            run(&admin, "CREATE TYPE load_finished (unused int)").await;
        }
        keyspace
    }

    async fn create(&self, admin: &Session, replication: usize, statements: &[&str]) {
        let create = format!(
            "CREATE KEYSPACE {} WITH replication = \
             {{'class': 'SimpleStrategy', 'replication_factor': {replication}}}",
            self.name
        );
        run(admin, &create).await;
        admin.use_keyspace(&self.name, false).await.unwrap();
        for statement in statements {
            run(admin, statement).await;
        }
    }

    /// The keyspace's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The cluster that it is on.
    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Runs more statements, as another client would: open sessions are not told of new tables.
    pub async fn run(&self, statements: &[&str]) {
        let admin = connect(self.server.admin().use_keyspace(&self.name, false)).await;
        for statement in statements {
            run(&admin, statement).await;
        }
    }

    /// The settings of [`session`](Self::session), to change and [`connect`] with.
    pub fn builder(&self) -> SessionBuilder {
        self.scope(self.server.builder())
    }

    /// A new session in this keyspace.
    pub async fn session(&self) -> Arc<Session> {
        connect(self.builder()).await
    }

    /// A tap on every node, whose sessions are in this keyspace.
    pub async fn tap(&self) -> Tap {
        Tap::start(&self.server, |builder| self.scope(builder)).await
    }

    /// A relay to every node that adds `round_trip`, whose sessions are in this keyspace.
    pub fn relay(&self, round_trip: Duration) -> Relay {
        Relay::start(&self.server, round_trip, |builder| self.scope(builder))
    }

    fn scope(&self, builder: SessionBuilder) -> SessionBuilder {
        builder
            .use_keyspace(&self.name, false)
            .keyspaces_to_fetch([&self.name])
    }
}

impl Drop for Keyspace {
    fn drop(&mut self) {
        if !self.drop_at_end {
            return;
        }
        let clean = async {
            let admin = connect(self.server.admin()).await;
            let mut names = vec![self.name.clone()];
            let mut first = false;
            static SWEEP: Once = Once::new();
            SWEEP.call_once(|| first = true);
            if first {
                names.extend(abandoned(&admin).await);
            }
            for name in names {
                run(&admin, &format!("DROP KEYSPACE IF EXISTS {name}")).await;
            }
        };
        // The test's runtime cannot be blocked on from here. A failure to clean up fails no test.
        std::thread::scope(|scope| {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_all().build().unwrap();
            let _ = scope.spawn(move || runtime.block_on(clean)).join();
        });
    }
}

async fn abandoned(admin: &Session) -> Vec<String> {
    let is_abandoned = |name: &String| {
        let made = name.strip_prefix(FRESH_PREFIX);
        let made = made.and_then(|rest| rest.split_once('_')?.0.parse::<u64>().ok());
        made.is_some_and(|made| now().saturating_sub(made) > ABANDONED_AFTER.as_secs())
    };
    let all = "SELECT keyspace_name FROM system_schema.keyspaces";
    let all = admin.query_unpaged(all, ()).await.unwrap();
    let all = all.into_rows_result().unwrap();
    let names = all.rows::<(String,)>().unwrap().map(|row| row.unwrap().0);
    names.filter(is_abandoned).collect()
}

async fn run(session: &Session, statement: &str) {
    if let Err(error) = Box::pin(session.query_unpaged(statement, ())).await {
        panic!("{statement}: {error}");
    }
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}
