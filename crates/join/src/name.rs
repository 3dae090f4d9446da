//! Names of tables and columns: read by CQL's rules, and always quoted in a statement.

use std::fmt;

use crate::Error;

/// An identifier as the schema stores it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name(pub(crate) String);

impl Name {
    pub(crate) fn column(text: &str) -> Result<Self, Error> {
        match Self::leading(text) {
            Some((name, "")) => Ok(name),
            _ => Err(Error::Invalid(format!(
                "{text:?} is not the name of one column"
            ))),
        }
    }

    /// The form for a statement, where a bare name could be taken for a keyword.
    pub(crate) fn quoted(&self) -> String {
        format!("\"{}\"", self.0.replace('"', "\"\""))
    }

    /// Splits the identifier that starts `text` from what follows it.
    fn leading(text: &str) -> Option<(Self, &str)> {
        let text = text.trim_start();
        let (name, rest) = if let Some(quoted) = text.strip_prefix('"') {
            let mut end = quoted.find('"')?;
            while let Some(after_escape) = quoted[end..].strip_prefix("\"\"") {
                end += 2 + after_escape.find('"')?;
            }
            (quoted[..end].replace("\"\"", "\""), &quoted[end + 1..])
        } else {
            let (bare, rest) = text.split_at(text.find(|c| !is_bare(c)).unwrap_or(text.len()));
            (bare.to_ascii_lowercase(), rest)
        };
        (!name.is_empty()).then(|| (Self(name), rest.trim_start()))
    }
}

fn is_bare(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The form for a message: quoted only if it must be.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self
            .0
            .chars()
            .all(|c| is_bare(c) && !c.is_ascii_uppercase())
        {
            f.write_str(&self.0)
        } else {
            f.write_str(&self.quoted())
        }
    }
}

#[derive(Debug)]
pub(crate) struct TableName {
    pub(crate) keyspace: Option<Name>,
    pub(crate) table: Name,
}

impl TableName {
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (first, rest) = Name::leading(text)?;
            if rest.is_empty() {
                return Some(Self {
                    keyspace: None,
                    table: first,
                });
            }
            let (table, rest) = Name::leading(rest.strip_prefix('.')?)?;
            rest.is_empty().then_some(Self {
                keyspace: Some(first),
                table,
            })
        };
        parse().ok_or_else(|| {
            Error::Invalid(format!(
                "{text:?} is not a table name: expected `keyspace.table` or `table`"
            ))
        })
    }

    pub(crate) fn quoted(&self) -> String {
        self.written(Name::quoted)
    }

    fn written(&self, write: fn(&Name) -> String) -> String {
        let parts = self.keyspace.iter().chain([&self.table]);
        parts.map(write).collect::<Vec<_>>().join(".")
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written(Name::to_string))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_case_and_quoting_rules_of_cql() {
        for (text, stored, quoted) in [
            (" Amount\n", "amount", r#""amount""#),
            (r#""Amount""#, "Amount", r#""Amount""#),
            (
                r#""a""b"" FROM x --""#,
                r#"a"b" FROM x --"#,
                r#""a""b"" FROM x --""#,
            ),
            (r#""""é""""#, r#""é""#, r#""""é""""#),
        ] {
            let name = Name::column(text).unwrap();
            assert_eq!((name.0.as_str(), name.quoted().as_str()), (stored, quoted));
        }
        let name = TableName::parse(r#" Shop . "Or.ders" "#).unwrap();
        assert_eq!(name.to_string(), r#"shop."Or.ders""#);
        assert_eq!(TableName::parse("T").unwrap().quoted(), r#""t""#);
    }

    #[test]
    fn anything_but_a_name_is_refused() {
        for text in [
            "", " ", "*", "a, b", "a b", "ttl(a)", "\"a", "\"a\"\"", "\"\"", "é", "a.b.c", "a.",
        ] {
            assert!(Name::column(text).is_err(), "{text}");
            assert!(TableName::parse(text).is_err(), "{text}");
        }
    }
}
