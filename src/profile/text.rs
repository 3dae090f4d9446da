//! Writes times, counts and users' text into reports and charts.

use std::fmt::{self, Write};
use std::time::Duration;

/// A time, to about three figures.
pub(super) struct Time(pub(super) Duration);

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (value, unit) = match self.0.as_secs_f64() {
            seconds if seconds >= 0.9995 => (seconds, "s"),
            seconds if seconds >= 0.0009995 => (seconds * 1e3, "ms"),
            seconds => ((seconds * 1e6).round(), "µs"),
        };
        let scale = if value < 10.0 {
            100.0
        } else if value < 100.0 {
            10.0
        } else {
            1.0
        };
        f.pad(&format!("{} {unit}", (value * scale).round() / scale))
    }
}

/// A number, with the singular and the plural of what it counts.
pub(super) struct Count(
    pub(super) usize,
    pub(super) &'static str,
    pub(super) &'static str,
);

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}",
            self.0,
            if self.0 == 1 { self.1 } else { self.2 }
        )
    }
}

/// A user's text on one line. Characters that would command a terminal, reorder what follows them,
/// or break an XML document are written as escapes.
pub(super) struct Line<'a>(pub(super) &'a str);

impl fmt::Display for Line<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, word) in self.0.split_whitespace().enumerate() {
            if position > 0 {
                f.write_char(' ')?;
            }
            for c in word.chars() {
                let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
                if c.is_control() || reorders || matches!(c, '\u{fffe}' | '\u{ffff}') {
                    write!(f, "{}", c.escape_unicode())?;
                } else {
                    f.write_char(c)?;
                }
            }
        }
        Ok(())
    }
}

/// A user's text as the content of an XML element, cut to about `columns` characters' width.
pub(super) fn xml(text: &str, columns: usize) -> String {
    let (mut escaped, mut width) = (String::new(), 0);
    for c in Line(text).to_string().chars() {
        // From here on, most of Unicode is twice as wide.
        width += if c >= '\u{2e80}' { 2 } else { 1 };
        match c {
            _ if width > columns => return escaped + "…",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            _ => escaped.push(c),
        }
    }
    escaped
}
