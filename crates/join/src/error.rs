//! The crate's one error type.

use scylla::errors::{DeserializationError, TypeCheckError};

use crate::Segment;

/// Why a join could not be prepared, or a segment could not be finished.
///
/// Tables and columns are named as they would be written in CQL.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name, a setting or a list of segments is not valid.
    #[error("{0}")]
    Invalid(String),

    /// The cluster has no such table or view.
    #[error("cannot find the table {table}: {reason}")]
    NoTable {
        /// The table asked for.
        table: String,
        /// Why not, usually in the server's words.
        reason: String,
    },

    /// The table has no such column.
    #[error("{table} has no column {column}; its columns are {}", columns.join(", "))]
    NoColumn {
        /// The table asked for.
        table: String,
        /// The column asked for.
        column: String,
        /// The columns that the table has.
        columns: Vec<String>,
    },

    /// Equal keys would not be stored at the same place in both tables.
    #[error("the partition keys of {parent} and {child} {difference}")]
    KeysDiffer {
        /// The parent table and its key.
        parent: String,
        /// The child table and its key.
        child: String,
        /// How the keys differ.
        difference: &'static str,
    },

    /// A table is not ordered by Murmur3 tokens.
    #[error("{table} uses the partitioner {partitioner}; a join needs Murmur3Partitioner")]
    Partitioner {
        /// The table asked for.
        table: String,
        /// The partitioner that orders it.
        partitioner: String,
    },

    /// The row type does not fit the columns named.
    #[error("the row type does not fit the columns named for {table}")]
    RowType {
        /// The table asked for.
        table: String,
        /// What does not fit.
        source: TypeCheckError,
    },

    /// The schema could not be read, or a scan could not be prepared.
    #[error("could not prepare the join")]
    Prepare(#[source] query_group::Error),

    /// A page failed, and either its retries are used up or a retry would not help.
    #[error("could not read {table} in segment {segment}")]
    Read {
        /// The table being read.
        table: String,
        /// The segment that is not finished.
        segment: Segment,
        /// The failure of the last attempt.
        source: query_group::Error,
    },

    /// A row does not fit its type, most often because a null met a field that is not an `Option`.
    #[error("could not decode a row of {table} in segment {segment}")]
    Decode {
        /// The table being read.
        table: String,
        /// The segment that is not finished.
        segment: Segment,
        /// What does not fit.
        source: DeserializationError,
    },

    /// The keys that came back are not the ones the rows are stored under, so they cannot be merged.
    #[error(
        "the keys of {table} in segment {segment} are not in token order; is a key column masked?"
    )]
    KeyOrder {
        /// The table being read.
        table: String,
        /// The segment that is not finished.
        segment: Segment,
    },
}

impl Error {
    pub(crate) fn prepare(cause: impl Into<query_group::Error>) -> Self {
        Self::Prepare(cause.into())
    }
}
