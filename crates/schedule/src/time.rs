//! Time as Cassandra stores it.

use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use scylla::deserialize::value::DeserializeValue;
use scylla::deserialize::{DeserializationError, FrameSlice, TypeCheckError};
use scylla::frame::response::result::ColumnType;
use scylla::serialize::SerializationError;
use scylla::serialize::value::SerializeValue;
use scylla::serialize::writers::{CellWriter, WrittenCellProof};
use scylla::value::CqlTimestamp;

/// Milliseconds since 1970: a CQL `timestamp`. Arithmetic stops at 1970 and at [`Millis::MAX`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Millis(pub(crate) i64);

impl Millis {
    /// The end of the year 9999.
    pub(crate) const MAX: Self = Self(253_402_300_799_999);
    pub(crate) const TICK: Duration = Duration::from_millis(1);

    /// Rounds down, where [`Millis::at_or_after`] rounds up, so that nothing is early.
    pub(crate) fn now() -> Self {
        Self(0) + UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    pub(crate) fn at_or_after(time: SystemTime) -> Self {
        let since_1970 = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self(0) + since_1970.saturating_add(Self::TICK - Duration::from_nanos(1))
    }

    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_millis((self.0 - earlier.0).max(0).unsigned_abs())
    }

    /// The latest multiple of `step` that is not after this.
    pub(crate) fn floor(self, step: Duration) -> Self {
        Self(self.0 - self.0 % whole_millis(step))
    }

    /// As a write timestamp.
    pub(crate) fn micros(self) -> i64 {
        self.0 * 1000
    }
}

fn whole_millis(duration: Duration) -> i64 {
    duration.as_millis().min(Millis::MAX.0 as u128) as i64
}

impl Add<Duration> for Millis {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0 + whole_millis(duration)).min(Self::MAX)
    }
}

impl Sub<Duration> for Millis {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self((self.0 - whole_millis(duration)).max(0))
    }
}

impl From<Millis> for SystemTime {
    fn from(time: Millis) -> Self {
        UNIX_EPOCH + time.since(Millis(0))
    }
}

impl SerializeValue for Millis {
    fn serialize<'b>(
        &self,
        column: &ColumnType,
        writer: CellWriter<'b>,
    ) -> Result<WrittenCellProof<'b>, SerializationError> {
        CqlTimestamp(self.0).serialize(column, writer)
    }
}

impl<'frame, 'metadata> DeserializeValue<'frame, 'metadata> for Millis {
    fn type_check(column: &ColumnType) -> Result<(), TypeCheckError> {
        CqlTimestamp::type_check(column)
    }

    fn deserialize(
        column: &'metadata ColumnType<'metadata>,
        cell: Option<FrameSlice<'frame>>,
    ) -> Result<Self, DeserializationError> {
        CqlTimestamp::deserialize(column, cell).map(|time| Self(time.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_due_time_is_rounded_up() {
        let at = |nanos| Millis::at_or_after(UNIX_EPOCH + Duration::from_nanos(nanos)).0;
        assert_eq!([at(0), at(1), at(1_000_000), at(1_000_001)], [0, 1, 1, 2]);
    }

    #[test]
    fn arithmetic_stops_at_both_ends() {
        assert_eq!(Millis(5) + Duration::MAX, Millis::MAX);
        assert_eq!(Millis(5) - Duration::MAX, Millis(0));
    }
}
