//! The parts of a `WHERE` clause, and the terms that columns are compared with.

use super::lex::{Kind, Token, spell, split};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Term {
    Marker(usize),
    /// `now()` or `uuid()`: a value that no other statement has.
    Fresh,
    /// A literal or an expression, as text.
    Other(String),
}

impl Term {
    pub(super) fn of(tokens: &[Token]) -> Self {
        match tokens {
            [
                Token {
                    kind: Kind::Marker(index),
                    ..
                },
            ] => Self::Marker(*index),
            [name, open, _] if name.is_any(&["now", "uuid"]) && open.is_symbol('(') => Self::Fresh,
            _ => Self::Other(spell(tokens)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Test {
    Equals(Term),
    /// `IN`, or `=` on a tuple of columns.
    Among,
    Range,
}

#[derive(Clone, Debug)]
pub(super) struct Relation {
    /// Never empty.
    pub(super) columns: Vec<String>,
    pub(super) test: Test,
    pub(super) text: String,
    pub(super) markers: Vec<usize>,
}

impl Relation {
    /// `None` for `token()`, `CONTAINS`, `LIKE` and any other test that does not name rows by key.
    pub(super) fn parse(tokens: &[Token]) -> Option<Self> {
        let is_tuple = tokens.first()?.is_symbol('(');
        let (names, rest) = if is_tuple {
            bracketed(tokens)?
        } else {
            tokens.split_at(1)
        };
        let test = match rest.split_first()? {
            (sign, term) if sign.is_symbol('=') && !is_tuple => Test::Equals(Term::of(term)),
            (sign, _) if sign.is_symbol('=') || sign.is("in") => Test::Among,
            (sign, _) if sign.is_symbol('<') || sign.is_symbol('>') => Test::Range,
            _ => return None,
        };
        Some(Self {
            columns: names_in(names).filter(|names| !names.is_empty())?,
            test,
            text: spell(tokens),
            markers: tokens.iter().filter_map(Token::marker).collect(),
        })
    }

    /// A column of an `INSERT`, with its value.
    pub(super) fn inserted(column: String, term: &[Token]) -> Self {
        Self {
            columns: vec![column],
            test: Test::Equals(Term::of(term)),
            text: String::new(),
            markers: Vec::new(),
        }
    }
}

/// What is inside the round bracket that starts `tokens`, and what follows it.
pub(super) fn bracketed<'t, 'a>(
    tokens: &'t [Token<'a>],
) -> Option<(&'t [Token<'a>], &'t [Token<'a>])> {
    let (open, rest) = tokens
        .split_first()
        .filter(|(open, _)| open.is_symbol('('))?;
    let close = rest.iter().position(|token| token.depth == open.depth)?;
    Some((&rest[..close], &rest[close + 1..]))
}

pub(super) fn commas<'t, 'a>(tokens: &'t [Token<'a>]) -> impl Iterator<Item = &'t [Token<'a>]> {
    split(tokens, |token| token.is_symbol(','))
}

/// A list of plain column names.
pub(super) fn names_in(tokens: &[Token]) -> Option<Vec<String>> {
    commas(tokens)
        .map(|part| match part {
            [name] => name.name(),
            _ => None,
        })
        .collect()
}
