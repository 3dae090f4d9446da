//! A join's settings, and the checks made before any row is read.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, thread};

use query_group::Client;
use scylla::statement::Consistency;

use crate::merge::{Kind, Merge};
use crate::scan::PageOptions;
use crate::{Error, Join, OwnedRow, Segment, Table};

/// The driver's default, at which the cost of a request is small beside that of its rows.
const PAGE_SIZE: i32 = 5000;

/// With their pauses, these outlast about three seconds of refusals.
const RETRIES: u32 = 5;

/// Enough to keep every core busy until near the end, and to lose little of a job that fails.
const MIN_SEGMENTS: usize = 64;

/// Each running segment holds pages here and a read thread on a node.
const MOST_PARALLEL_BY_DEFAULT: usize = 64;

/// The list of segments is held in memory.
const MOST_SEGMENTS: usize = 1 << 20;

/// The settings of a join, from [`Join::inner`] or [`Join::left`].
///
/// `R` is the child table's row type, and `C` is the child of a pair: `R`, or `Option<R>` in a left join.
#[must_use = "a join must be prepared before it can run"]
pub struct JoinBuilder<P, R, C = R> {
    parent: Table<P>,
    child: Table<R>,
    kind: Kind<C>,
    pages: PageOptions,
    parallelism: Option<usize>,
    min_segments: usize,
}

impl<P: OwnedRow, R: OwnedRow, C> JoinBuilder<P, R, C> {
    pub(crate) fn new(parent: Table<P>, child: Table<R>, kind: Kind<C>) -> Self {
        let pages = PageOptions {
            size: PAGE_SIZE,
            retries: RETRIES,
            timeout: None,
            consistency: None,
        };
        Self {
            parent,
            child,
            kind,
            pages,
            parallelism: None,
            min_segments: MIN_SEGMENTS,
        }
    }

    /// How many segments run at once. The default is twice this machine's cores or twice the
    /// cluster's nodes, whichever is more, up to 64.
    pub fn parallelism(mut self, segments: usize) -> Self {
        self.parallelism = Some(segments);
        self
    }

    /// Cuts the ring into this many equal parts: 64 by default, and at most 2<sup>20</sup>.
    /// It is also cut at every node's tokens, so there may be more segments.
    pub fn min_segments(mut self, count: usize) -> Self {
        self.min_segments = count;
        self
    }

    /// Rows in a page; 5,000 by default. Memory is in proportion to it, so lower it for large rows.
    pub fn page_size(mut self, rows: i32) -> Self {
        self.pages.size = rows;
        self
    }

    /// How long one attempt at a page may take. The default is the session's request timeout.
    pub fn page_timeout(mut self, timeout: Duration) -> Self {
        self.pages.timeout = Some(timeout);
        self
    }

    /// How often a page is tried again after a timeout, a read failure, a lost connection or an
    /// unavailable or overloaded node; 5 by default. Each retry waits longer, and after a timeout
    /// or a read failure, such as too many tombstones, asks for half as many rows.
    pub fn retries(mut self, retries: u32) -> Self {
        self.pages.retries = retries;
        self
    }

    /// The consistency level of both scans. The default is the session's.
    pub fn consistency(mut self, consistency: Consistency) -> Self {
        self.pages.consistency = Some(consistency);
        self
    }

    /// Checks the settings, the tables and the row types, and cuts the ring into segments.
    /// It reads no row of either table, and dropping it has no effect.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, a table or column does not exist, a row type does not fit,
    /// the partition keys differ, or the partitioner is not Murmur3.
    pub async fn prepare(self, db: &Client) -> Result<Join<P, C>, Error> {
        self.check_settings()?;
        let (parent, child) = futures::join!(
            self.parent.prepare(db, self.pages),
            self.child.prepare(db, self.pages)
        );
        let ((parent_schema, parents), (child_schema, children)) = (parent?, child?);
        parent_schema.check_child(&child_schema)?;
        let merge = Merge {
            parents: Arc::new(parents),
            children: Arc::new(children),
            kind: self.kind,
        };

        let cluster = db.session().get_cluster_state();
        let node_tokens = cluster
            .replica_locator()
            .ring()
            .iter()
            .map(|(token, _)| token.value());
        let segments = Segment::cut_ring(self.min_segments, node_tokens);
        let parallelism = self.parallelism.unwrap_or_else(|| {
            let cores = thread::available_parallelism().map_or(1, NonZero::get);
            // Two each, so that one has work while the other waits for a page.
            (2 * cores.max(cluster.get_nodes_info().len())).min(MOST_PARALLEL_BY_DEFAULT)
        });
        Ok(Join::new(merge, segments, parallelism))
    }

    fn check_settings(&self) -> Result<(), Error> {
        let fault = if self.parallelism == Some(0) {
            "parallelism must be at least 1".to_owned()
        } else if self.pages.size < 1 {
            "page_size must be at least 1".to_owned()
        } else if self.pages.timeout == Some(Duration::ZERO) {
            "page_timeout must be more than zero".to_owned()
        } else if !(1..=MOST_SEGMENTS).contains(&self.min_segments) {
            format!("min_segments must be from 1 to {MOST_SEGMENTS}")
        } else {
            return Ok(());
        };
        Err(Error::Invalid(fault))
    }
}

impl<P, R, C> fmt::Debug for JoinBuilder<P, R, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinBuilder")
            .field("parent", &self.parent)
            .field("child", &self.child)
            .finish_non_exhaustive()
    }
}
