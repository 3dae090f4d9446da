//! Which partitions or tables a call touches, for keeping it in order.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use scylla::client::session::Session;
use scylla::statement::batch::BatchStatement;
use smallvec::{SmallVec, smallvec};

use super::{Ask, Prepared, UserBatch, Work};
use crate::cql::{Partition, Verb, written_tables};
use crate::plan::{Scope, TableId};

/// No two of them overlap.
pub(super) type Scopes = SmallVec<[Scope; 1]>;

pub(super) fn table_id(keyspace: &str, table: &str) -> TableId {
    FixedState::default().hash_one((keyspace, table))
}

impl Prepared {
    /// What a call with this token touches, if that is within one table.
    pub(crate) fn scope(&self, token: Option<i64>) -> Option<Scope> {
        let (known, table) = (&self.known, self.known.table_id?);
        // Without a schema, what a read names might be a view of any table.
        if known.shape.verb == Verb::Select && known.lacks_schema() {
            return None;
        }
        // A view goes by its base table, whose partitions are not its own.
        let is_view = known.shape.verb == Verb::Select
            && (known.table.as_ref())
                .is_some_and(|own| table_id(own.ks_name(), own.table_name()) != table);
        // A token on a statement without a partition only routes it.
        let is_unknown = matches!(known.shape.partition, Partition::Unknown);
        Some(Scope {
            table,
            token: token.filter(|_| !is_view && !is_unknown),
        })
    }
}

impl Ask {
    /// What it touches, if it is one prepared statement on one table.
    pub(super) fn scope(&self) -> Option<Scope> {
        self.prepared()?.scope(self.token)
    }

    /// What it touches, unless that could be anything.
    pub(super) fn scopes(&self, session: &Session) -> Option<Scopes> {
        if let Some(scope) = self.scope() {
            return Some(smallvec![scope]);
        }
        let scopes = match &self.work {
            Work::Batch(user) => return user.scopes.as_deref().map(Scopes::from_slice),
            Work::Text(statement) => named_in(
                &statement.contents,
                session.get_keyspace().as_deref().map(String::as_str),
            ),
            Work::Prepared(statement) => {
                let current =
                    (statement.origin.as_ref()).and_then(|origin| origin.keyspace.as_ref());
                let keyspace = current.map(|name| name.as_str());
                named_in(
                    self.work.text(),
                    keyspace.or(statement.driver.get_keyspace_name()),
                )
            }
        };
        scopes.map(|scopes| disjoint(scopes).into())
    }
}

impl UserBatch {
    /// Completes its scopes. If a member's is unknown, it goes by the tables that the members name.
    pub(super) fn find_scopes(&mut self, session: &Session) {
        let by_name = || {
            let current = session.get_keyspace();
            let current = current.as_ref().map(|name| name.as_str());
            let of_member = |member: &BatchStatement| match member {
                BatchStatement::Query(statement) => named_in(&statement.contents, current),
                BatchStatement::PreparedStatement(statement) => named_in(
                    statement.get_statement(),
                    statement.get_keyspace_name().or(current),
                ),
                _ => None,
            };
            let members = self.batch.statements.iter().map(of_member);
            Some(members.collect::<Option<Vec<_>>>()?.concat())
        };
        self.scopes = self.scopes.take().or_else(by_name).map(disjoint);
    }
}

/// The whole tables that `text` writes. `keyspace` is for the names that have none.
fn named_in(text: &str, keyspace: Option<&str>) -> Option<Vec<Scope>> {
    // Without a schema, what a read names might be a view.
    if matches!(Verb::of(text), Verb::Select | Verb::Other) {
        return None;
    }
    let mut scopes = Vec::new();
    for (given, table) in written_tables(text) {
        let whole = |keyspace: &str| Scope {
            table: table_id(keyspace, &table),
            token: None,
        };
        match given {
            Some(given) => scopes.push(whole(&given)),
            // The session keeps the name as it was typed, and not whether its case counts.
            None => scopes.extend([whole(keyspace?), whole(&keyspace?.to_ascii_lowercase())]),
        }
    }
    Some(scopes)
}

fn disjoint(mut scopes: Vec<Scope>) -> Vec<Scope> {
    // A whole table sorts before its partitions, and covers them.
    scopes.sort_unstable();
    scopes.dedup_by(|later, first| {
        later.table == first.table && first.token.is_none_or(|_| later == first)
    });
    scopes
}
