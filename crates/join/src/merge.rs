//! Pairs the rows of two tables in one segment.

use std::mem;
use std::sync::Arc;

use scylla::deserialize::row::ColumnIterator;
use scylla::errors::DeserializationError;

use crate::cursor::Cursor;
use crate::page::Key;
use crate::scan::Scan;
use crate::{Error, OwnedRow, Segment};

/// A parent row and a child row with the same partition key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pair<P, C> {
    /// The row of the parent table, which its pairs share.
    pub parent: Arc<P>,
    /// The row of the child table. In a left join it is an `Option`, and `None` if there is no child.
    pub child: C,
    /// Whether this is the first pair of its partition key. The key's other pairs follow it directly.
    pub starts_key: bool,
}

/// Takes a segment's pairs, and holds the merge back while it has no room.
pub(crate) trait Sink<P, C>: Send {
    fn push(&mut self, pair: Pair<P, C>);

    /// Called after at most a page of pairs, and after the last pair of each key.
    fn pause(&mut self, key_ended: bool) -> impl Future<Output = ()> + Send;
}

/// What tells an inner join from a left one.
#[derive(Debug)]
pub(crate) struct Kind<C> {
    pub(crate) decode_child: fn(ColumnIterator<'_, '_>) -> Result<C, DeserializationError>,
    /// Stands in for the child of a parent that has none.
    pub(crate) no_child: Option<fn() -> C>,
}

#[derive(Debug)]
pub(crate) struct Merge<C> {
    pub(crate) parents: Arc<Scan>,
    pub(crate) children: Arc<Scan>,
    pub(crate) kind: Kind<C>,
}

impl<C> Merge<C> {
    pub(crate) async fn run<P: OwnedRow>(
        &self,
        segment: Segment,
        sink: &mut impl Sink<P, C>,
    ) -> Result<(), Error> {
        let mut parents = Cursor::open(self.parents.clone(), segment);
        let mut children = Cursor::open(self.children.clone(), segment);
        let mut bytes = Vec::new();
        while let Some(next) = parents.key().await? {
            next.bytes.clone_into(&mut bytes);
            let key = Key {
                token: next.token,
                bytes: &bytes,
            };
            while children.key().await?.is_some_and(|orphan| orphan < key) {
                children.advance();
                children.mark();
            }
            children.mark();
            if self.kind.no_child.is_none() && children.key().await?.is_none() {
                break;
            }
            self.pair_key(key, &mut parents, &mut children, sink)
                .await?;
            sink.pause(true).await;
        }
        Ok(())
    }

    /// Pairs every parent of `key` with every child, which start at their cursor's mark. Both cursors end past the key.
    async fn pair_key<P: OwnedRow>(
        &self,
        key: Key<'_>,
        parents: &mut Cursor,
        children: &mut Cursor,
        sink: &mut impl Sink<P, C>,
    ) -> Result<(), Error> {
        let has_children = children.key().await? == Some(key);
        let gives_pairs = has_children || self.kind.no_child.is_some();
        let mut starts_key = true;
        while parents.key().await? == Some(key) {
            parents.mark();
            for row in parents.rows().take_while(|_| gives_pairs) {
                let parent = Arc::new(P::deserialize(row).map_err(|e| parents.undecodable(e))?);
                let mut pair = |child| Pair {
                    parent: parent.clone(),
                    child,
                    starts_key: mem::take(&mut starts_key),
                };
                if has_children {
                    children.return_to_mark();
                    while children.key().await? == Some(key) {
                        for child in children.rows().map(self.kind.decode_child) {
                            sink.push(pair(child.map_err(|e| children.undecodable(e))?));
                        }
                        children.advance();
                        sink.pause(false).await;
                    }
                } else if let Some(no_child) = self.kind.no_child {
                    sink.push(pair(no_child()));
                    sink.pause(false).await;
                }
            }
            parents.advance();
        }
        Ok(())
    }
}
