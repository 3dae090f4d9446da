//! Why a statement is sent as written.

use std::fmt;

/// Why a statement shares no request with others. It displays as advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// It is not one `SELECT`, `INSERT`, `UPDATE` or `DELETE`.
    Kind,
    /// Its text is over 64 KiB.
    TooLong,
    /// It has a clause that is not known to be safe.
    Unrecognised,
    /// It has an `IF`.
    Conditional,
    /// It has an aggregate or `GROUP BY`.
    Aggregate,
    /// It has `JSON` or `DISTINCT`.
    JsonOrDistinct,
    /// It calls a function that may aggregate, or answer differently each time.
    Function,
    /// It scans, filters or uses an index.
    Filtering,
    /// It does not name one partition.
    NoPartition,
    /// No key column is bound to a marker.
    NoKeyMarker,
    /// Its bound key columns have types with several encodings of one value.
    KeyType,
    /// It has a `LIMIT`, and only clustering columns are bound.
    Limit,
    /// It writes to several rows through `IN`.
    SeveralRows,
    /// It deletes counters.
    CounterDelete,
    /// The driver has no current schema for its table.
    NoSchema,
    /// Its table differs from node to node.
    NodeLocal,
    /// The server did not prepare its fused form.
    NotPrepared,
    /// It could fuse only across partitions, which is off for this cluster.
    AcrossPartitionsOff,
    /// Its consistency level is serial, or `ANY` for a counter.
    Consistency,
    /// It has driver tracing or a history listener.
    Observed,
    /// A recent fused read of it was too slow or too large.
    Resting,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kind => "only a single SELECT, INSERT, UPDATE or DELETE can share a request",
            Self::TooLong => "the text is over 64 KiB; bind its values instead",
            Self::Unrecognised => {
                "it has a clause or a marker that is not known to be safe to fuse, \
                 such as USING TIMEOUT, ANN or a marker among the selectors"
            }
            Self::Conditional => "a conditional write (IF) would govern a whole batch",
            Self::Aggregate => {
                "an aggregate or GROUP BY would mix several callers' rows; \
                 select the rows and add them up in the service"
            }
            Self::JsonOrDistinct => "JSON and DISTINCT are not fused; name plain columns instead",
            Self::Function => {
                "it calls a function that may aggregate or answer differently each time, \
                 such as now(); bind the value or select the plain column"
            }
            Self::Filtering => {
                "it scans, filters (ALLOW FILTERING) or uses an index; \
                 restrict only primary key columns, in their order"
            }
            Self::NoPartition => "it does not name one partition; give each partition key column as `= ?`",
            Self::NoKeyMarker => "no key column is bound by itself as `= ?`; bind the part that varies that way",
            Self::KeyType => {
                "its bound key columns have several encodings of one value \
                 (such as decimal, set or map), so rows cannot be matched to callers"
            }
            Self::Limit => "a LIMIT cannot be kept for each clustering prefix; bind a partition key column or drop it",
            Self::SeveralRows => "it writes several rows through IN; write each by itself and they are batched",
            Self::CounterDelete => "deleting counters is not safe beside increments",
            Self::NoSchema => "the driver has no current schema for the table; let the session fetch it",
            Self::NodeLocal => "a system or virtual table differs from node to node",
            Self::NotPrepared => "the server has not prepared its fused form",
            Self::AcrossPartitionsOff => {
                "it could fuse only across partitions, which is off here; \
                 see `ClientBuilder::fuse_across_partitions`; \
                 on ScyllaDB, a read with ORDER BY never crosses partitions"
            }
            Self::Consistency => "its consistency level (SERIAL, LOCAL_SERIAL, or ANY for a counter) needs a request of its own",
            Self::Observed => "driver tracing or a history listener follows one request; turn it off to fuse",
            Self::Resting => "a recent fused read of it was too slow or too large; it fuses again in a few seconds",
        })
    }
}
