//! Ranges of tokens, and how the ring is cut into them.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use crate::Error;

/// The tokens above `start`, up to and including `end`: a join's unit of work.
///
/// A key has one token, so it lies in one segment, the same in both tables. A segment can be saved
/// as its two bounds or as text, and stays valid when nodes join or leave.
///
/// ```
/// use query_group_join::Segment;
///
/// let segment = Segment::new(-5, 40)?;
/// assert_eq!(segment.to_string(), "(-5, 40]");
/// assert_eq!("(-5, 40]".parse::<Segment>()?, segment);
/// # Ok::<(), query_group_join::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Segment {
    start: i64,
    end: i64,
}

impl Segment {
    /// The segment `(start, end]`. No key has the token `i64::MIN`, so `(i64::MIN, i64::MAX]` is everything.
    ///
    /// # Errors
    ///
    /// Unless `start < end`: a segment is not empty and does not wrap around the ring.
    pub fn new(start: i64, end: i64) -> Result<Self, Error> {
        if start < end {
            Ok(Self { start, end })
        } else {
            Err(Error::Invalid(format!(
                "segment ({start}, {end}] must start below its end"
            )))
        }
    }

    /// The token just before the segment.
    pub fn start(self) -> i64 {
        self.start
    }

    /// The last token of the segment.
    pub fn end(self) -> i64 {
        self.end
    }

    pub(crate) fn contains(self, token: i64) -> bool {
        self.start < token && token <= self.end
    }

    /// Cuts the ring into equal parts, and again at each node's tokens so that a segment has one set of replicas.
    pub(crate) fn cut_ring(parts: usize, node_tokens: impl Iterator<Item = i64>) -> Vec<Self> {
        let even = (0..parts as u128)
            .map(|part| i64::MIN.wrapping_add_unsigned(((part << 64) / parts as u128) as u64));
        let cuts: BTreeSet<i64> = even.chain(node_tokens).chain([i64::MAX]).collect();
        let bounds = cuts.iter().zip(cuts.iter().skip(1));
        bounds.map(|(&start, &end)| Self { start, end }).collect()
    }

    /// Neighbours often share replicas, so the segments that run at once are taken from all round
    /// the ring. One at a time, they stay in token order.
    pub(crate) fn in_run_order(segments: &[Self], parallelism: usize) -> Vec<Self> {
        let stride = segments.len().div_ceil(parallelism);
        let turns = (0..stride).flat_map(|turn| segments[turn..].iter().step_by(stride));
        turns.copied().collect()
    }

    /// Sorts segments, and refuses any that would give a pair twice.
    pub(crate) fn in_ring_order(mut segments: Vec<Self>) -> Result<Vec<Self>, Error> {
        segments.sort_unstable();
        match segments.windows(2).find(|two| two[1].start < two[0].end) {
            Some(two) => Err(Error::Invalid(format!(
                "segments {} and {} overlap",
                two[0], two[1]
            ))),
            None => Ok(segments),
        }
    }
}

impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}, {}]", self.start, self.end)
    }
}

impl FromStr for Segment {
    type Err = Error;

    // The closing bracket is required, so a line cut short by a crash is not taken for a smaller segment.
    fn from_str(text: &str) -> Result<Self, Error> {
        let bounds = || {
            let (start, end) = text
                .trim()
                .strip_prefix('(')?
                .strip_suffix(']')?
                .split_once(',')?;
            Some((start.trim().parse().ok()?, end.trim().parse().ok()?))
        };
        let (start, end) = bounds().ok_or_else(|| {
            Error::Invalid(format!(
                "{text:?} is not a segment: expected `(start, end]`"
            ))
        })?;
        Self::new(start, end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_cover_the_ring_once_and_stop_at_every_node_token() {
        let tokens = [i64::MIN, i64::MIN + 1, -7, 0, 0, i64::MAX - 1, i64::MAX];
        for parts in [1, 2, 3, 64, 1000] {
            assert_eq!(Segment::cut_ring(parts, [].into_iter()).len(), parts);
            let segments = Segment::cut_ring(parts, tokens.into_iter());
            assert_eq!(segments[0].start, i64::MIN);
            assert_eq!(segments.last().unwrap().end, i64::MAX);
            assert!(segments.iter().all(|s| s.start < s.end));
            assert!(segments.windows(2).all(|two| two[0].end == two[1].start));
            assert!(
                tokens[1..]
                    .iter()
                    .all(|&token| segments.iter().any(|s| s.end == token))
            );
        }
    }

    #[test]
    fn every_segment_runs_once_and_those_that_run_together_are_far_apart() {
        let segments: Vec<_> = (0..7)
            .map(|start| Segment {
                start,
                end: start + 1,
            })
            .collect();
        let order = |parallelism| -> Vec<_> {
            Segment::in_run_order(&segments, parallelism)
                .iter()
                .map(|s| s.start)
                .collect()
        };
        assert_eq!(order(3), [0, 3, 6, 1, 4, 2, 5]);
        assert_eq!(order(1), [0, 1, 2, 3, 4, 5, 6]);
        assert_eq!(order(usize::MAX), order(1));
    }

    #[test]
    fn text_is_read_with_any_spacing_but_never_in_part() {
        assert_eq!(
            " ( -1,+2 ]\r\n".parse::<Segment>().unwrap(),
            Segment { start: -1, end: 2 }
        );
        for text in [
            "",
            "(1, 23",
            "(1]",
            "(2, 2]",
            "(3, 2]",
            "(1, 9223372036854775808]",
        ] {
            assert!(text.parse::<Segment>().is_err(), "{text}");
        }
    }
}
