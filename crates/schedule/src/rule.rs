//! Repeating rules: a cron pattern in a time zone.

use chrono::DateTime;
use chrono_tz::{TZ_VARIANTS, Tz};
use croner::Cron;
use croner::parser::{CronParser, Year};

use crate::Error;
use crate::time::Millis;

/// Room to list every second, minute, hour and day one by one.
const MAX_LENGTH: usize = 1024;

#[derive(Debug)]
pub(crate) struct Rule {
    cron: Cron,
    zone: Tz,
}

impl Rule {
    pub(crate) fn parse(pattern: &str, zone: &str) -> Result<Self, Error> {
        if pattern.len().max(zone.len()) > MAX_LENGTH {
            return Err(bad(format!("it is longer than {MAX_LENGTH} bytes")));
        }
        // Without a year field no rule ends, so no runner has to retire one.
        let parser = CronParser::builder().year(Year::Disallowed);
        let cron = parser.sloppy_ranges(true).build().parse(&fields(pattern));
        let cron = cron.map_err(|error| bad(format!("{pattern:?}: {error}")))?;
        let mut zones = TZ_VARIANTS.iter().copied();
        let known = zones.find(|known| known.name().eq_ignore_ascii_case(zone.trim()));
        let zone = known.ok_or_else(|| bad(format!("{zone:?} is not an IANA time zone")))?;
        Ok(Self { cron, zone })
    }

    /// The first occurrence later than `time`.
    pub(crate) fn after(&self, time: Millis) -> Result<Millis, Error> {
        let second = DateTime::from_timestamp(time.0 / 1000, 0).unwrap_or_default();
        let start = second.with_timezone(&self.zone);
        match self.cron.find_next_occurrence(&start, false) {
            Ok(next) => Ok(Millis(next.timestamp_millis())),
            Err(_) => Err(bad(format!("{:?} never occurs", self.cron.as_str()))),
        }
    }
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        (self.cron.as_str(), self.zone) == (other.cron.as_str(), other.zone)
    }
}

/// The pattern without a trailing comment. A `#` inside a field means "nth weekday".
fn fields(pattern: &str) -> String {
    let words = pattern.split_whitespace();
    let fields: Vec<_> = words.take_while(|word| !word.starts_with('#')).collect();
    fields.join(" ")
}

fn bad(reason: String) -> Error {
    Error::BadRule { reason }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(text: &str) -> Millis {
        Millis(
            DateTime::parse_from_rfc3339(text)
                .unwrap()
                .timestamp_millis(),
        )
    }

    fn next(pattern: &str, zone: &str, after: &str) -> Millis {
        let rule = Rule::parse(pattern, zone).unwrap();
        rule.after(time(after)).unwrap()
    }

    #[test]
    fn the_next_occurrence_is_a_later_whole_second() {
        for after in ["2030-01-01T00:00:00Z", "2030-01-01T00:00:00.999Z"] {
            let next = next("* * * * * *", "UTC", after);
            assert_eq!(next, time("2030-01-01T00:00:01Z"));
        }
    }

    #[test]
    fn a_daily_rule_occurs_once_on_the_days_that_clocks_change() {
        let next = |after| next("30 2 * * *", "Europe/Berlin", after);
        let skipped = next("2030-03-30T12:00:00Z");
        assert_eq!(skipped, time("2030-03-31T03:00:00+02:00"));
        let first = "2030-10-27T02:30:00+02:00";
        assert_eq!(next("2030-10-26T12:00:00Z"), time(first));
        for after in [first, "2030-10-27T02:10:00+01:00"] {
            assert_eq!(next(after), time("2030-10-28T02:30:00+01:00"));
        }
    }

    #[test]
    fn case_spacing_and_comments_do_not_matter() {
        let clean = Rule::parse("0 9 * * MON#2", "America/New_York").unwrap();
        let typed = Rule::parse(" 0\t9  * * mon#2 # stand-up\n", " america/new_york ");
        assert_eq!(typed.unwrap(), clean);
        let stepped = next("0/15 * * * *", "utc", "2030-01-01T00:01:00Z");
        assert_eq!(stepped, time("2030-01-01T00:15:00Z"));
    }
}
