//! Says how a statement travels.

use std::fmt;

use super::{Client, Error, IntoStatement};
use crate::Reason;
use crate::cql::{Sharing, Verb};
use crate::dispatch::{Overrides, Prepared, cluster_of, now};

/// How the calls of one statement in a flush are sent. It displays as a sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Explanation {
    /// Reads are sent through whichever of these forms fits the keys that differ.
    Fused {
        /// Each is a `SELECT` with `IN`.
        forms: Vec<String>,
    },
    /// Writes that touch different cells share unlogged or counter batches.
    Batched {
        /// Whether a batch may cover several partitions.
        across_partitions: bool,
    },
    /// Each call is a request of its own, though identical reads may still be merged.
    AsWritten(Reason),
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fused { forms } => write!(f, "fused as: {}", forms.join("\nor as: ")),
            Self::Batched {
                across_partitions: true,
            } => f.write_str("batched within and across partitions"),
            Self::Batched {
                across_partitions: false,
            } => f.write_str("batched within a partition"),
            Self::AsWritten(reason) => write!(f, "sent as written: {reason}"),
        }
    }
}

impl Client {
    /// The fused form of a statement, or the reason that it has none. It is prepared, not run.
    ///
    /// # Dropping
    ///
    /// The prepare goes on, and is cached.
    pub async fn explain(&self, statement: impl IntoStatement) -> Result<Explanation, Error> {
        let source = statement.source();
        let statement = match self.cached(source) {
            Some(statement) if statement.known.is_settled() => statement,
            Some(statement) => self.settled(&statement, crate::dispatch::now()).await,
            None => self.prepare_fully(source).await?,
        };
        let crosses = self.crosses_partitions();
        Ok(
            match (self.obstacle(&statement), &statement.known.shape.sharing) {
                (None, Sharing::Fused(read)) => {
                    let is_usable = |&(index, _): &(usize, _)| {
                        let within = read.forms[index]
                            .axes
                            .iter()
                            .all(|&axis| !read.axes[axis].crosses_partitions);
                        statement.known.forms[index].get().is_some() && (crosses || within)
                    };
                    let forms: Vec<_> = read
                        .forms
                        .iter()
                        .enumerate()
                        .filter(is_usable)
                        .map(|(_, form)| form.text.clone())
                        .collect();
                    if forms.is_empty() {
                        Explanation::AsWritten(Reason::NotPrepared)
                    } else {
                        Explanation::Fused { forms }
                    }
                }
                (None, Sharing::Batched(write)) => Explanation::Batched {
                    across_partitions: crosses && write.is_repeatable,
                },
                (Some(reason), _) | (None, &Sharing::None(reason)) => {
                    Explanation::AsWritten(reason)
                }
            },
        )
    }

    /// What keeps calls of a statement from sharing a request now.
    pub(super) fn obstacle(&self, statement: &Prepared) -> Option<Reason> {
        let known = &statement.known;
        let consistency = Overrides::from(&statement.driver).consistency(self.session());
        let needs_crossing = known
            .read_shape()
            .is_some_and(|read| read.axes.iter().all(|axis| axis.crosses_partitions));
        (known.shape.reason())
            .or_else(|| statement.settings_obstacle(consistency))
            .or_else(|| {
                (needs_crossing && !self.crosses_partitions())
                    .then_some(Reason::AcrossPartitionsOff)
            })
            .or_else(|| {
                (known.shape.verb == Verb::Select && known.is_resting(now()))
                    .then_some(Reason::Resting)
            })
    }

    fn crosses_partitions(&self) -> bool {
        cluster_of(
            &self.session().get_cluster_state(),
            self.shared().across_partitions,
        )
        .crosses_partitions()
    }
}
