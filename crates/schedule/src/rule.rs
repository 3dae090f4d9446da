//! Repeating rules: a cron pattern in a time zone.

use chrono::{DateTime, TimeZone};
use chrono_tz::{GapInfo, TZ_VARIANTS, Tz};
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
    /// Whether it names times of day, rather than every hour or minute.
    is_fixed: bool,
}

impl Rule {
    pub(crate) fn parse(pattern: &str, zone: &str) -> Result<Self, Error> {
        if pattern.len().max(zone.len()) > MAX_LENGTH {
            return Err(bad(format!("it is longer than {MAX_LENGTH} bytes")));
        }
        let fields = fields(pattern);
        // The parser would take `* /5` for two fields, and so minutes for seconds.
        if let Some(step) = fields.iter().find(|field| field.starts_with('/')) {
            return Err(bad(format!(
                "{pattern:?}: write {step} as *{step}, with no space"
            )));
        }
        let is_fixed = matches!(fields[..], [.., minute, hour, _, _, _] if !minute.contains('*') && !hour.contains('*'));
        // Without a year field no rule ends, so no runner has to retire one.
        let parser = CronParser::builder().year(Year::Disallowed);
        let cron = parser.sloppy_ranges(true).build().parse(&fields.join(" "));
        let cron = cron.map_err(|error| bad(format!("{pattern:?}: {error}")))?;
        let mut zones = TZ_VARIANTS.iter().copied();
        let known = zones.find(|known| known.name().eq_ignore_ascii_case(zone.trim()));
        let zone = known.ok_or_else(|| bad(format!("{zone:?} is not an IANA time zone")))?;
        Ok(Self {
            cron,
            zone,
            is_fixed,
        })
    }

    /// The first occurrence later than `time`.
    pub(crate) fn after(&self, time: Millis) -> Result<Millis, Error> {
        let second = DateTime::from_timestamp(time.0 / 1000, 0).unwrap_or_default();
        let start = second.with_timezone(&self.zone);
        let next = match self.is_fixed {
            true => self.next_on_the_wall(start),
            false => self.cron.find_next_occurrence(&start, false).ok(),
        };
        let next = next.ok_or_else(|| bad(format!("{:?} never occurs", self.cron.as_str())))?;
        Ok(Millis(next.timestamp_millis()))
    }

    /// Each time of day occurs once, even if clocks skip or repeat it. The parser's own search
    /// sees to that only for a rule with one such time.
    fn next_on_the_wall(&self, start: DateTime<Tz>) -> Option<DateTime<Tz>> {
        let mut wall = start.naive_local().and_utc();
        loop {
            wall = self.cron.find_next_occurrence(&wall, false).ok()?;
            let local = wall.naive_utc();
            let first = self.zone.from_local_datetime(&local).earliest();
            let next = first.or_else(|| GapInfo::new(&local, &self.zone)?.end)?;
            if next > start {
                return Some(next);
            }
        }
    }
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        (self.cron.as_str(), self.zone) == (other.cron.as_str(), other.zone)
    }
}

/// The pattern's fields, without a trailing comment. A `#` inside a field means "nth weekday".
fn fields(pattern: &str) -> Vec<&str> {
    let words = pattern.split_whitespace();
    words.take_while(|word| !word.starts_with('#')).collect()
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
    fn so_does_each_time_of_a_rule_with_several_but_an_hourly_rule_follows_the_hours() {
        let twice = |after| next("0 2,14 * * *", "Europe/Berlin", after);
        assert_eq!(
            twice("2030-03-30T15:00:00Z"),
            time("2030-03-31T03:00:00+02:00")
        );
        let first = "2030-10-27T02:00:00+02:00";
        assert_eq!(twice("2030-10-26T15:00:00Z"), time(first));
        assert_eq!(twice(first), time("2030-10-27T14:00:00+01:00"));
        for hourly in ["0 * * * *", "@hourly"] {
            assert_eq!(
                next(hourly, "Europe/Berlin", first),
                time("2030-10-27T02:00:00+01:00")
            );
        }
    }

    #[test]
    fn a_step_that_has_come_apart_is_refused() {
        let error = Rule::parse("* /5 * * * *", "UTC").unwrap_err();
        assert!(error.to_string().contains("write /5 as */5"), "{error}");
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
