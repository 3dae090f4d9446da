//! The forms in which a statement can be given.

use std::borrow::Cow;
use std::sync::Arc;

use scylla::statement::prepared::PreparedStatement;
use scylla::statement::unprepared::Statement;

use crate::dispatch::{Overrides, Prepared};

/// Text, or the driver's [`Statement`] or [`PreparedStatement`], owned or by reference.
#[expect(private_bounds, reason = "it is sealed")]
pub trait IntoStatement: AsSource {}

impl<T: AsSource + ?Sized> IntoStatement for T {}

pub(super) trait AsSource {
    fn source(&self) -> Source<'_>;
}

#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Text(&'a str),
    Statement(&'a Statement),
    Prepared(&'a PreparedStatement),
}

impl<'a> Source<'a> {
    pub(super) fn text(self) -> &'a str {
        match self {
            Self::Text(text) => text,
            Self::Statement(statement) => &statement.contents,
            Self::Prepared(statement) => statement.get_statement(),
        }
    }

    pub(super) fn overrides(self) -> Overrides<'a> {
        match self {
            Self::Text(_) => Overrides::default(),
            Self::Statement(statement) => statement.into(),
            Self::Prepared(statement) => statement.into(),
        }
    }

    /// What was prepared from its text, with its settings.
    pub(super) fn configure(self, prepared: Arc<Prepared>) -> Arc<Prepared> {
        match self {
            Self::Statement(statement) => {
                Arc::new(prepared.with_driver(Overrides::copy(statement, &prepared.driver)))
            }
            _ => prepared,
        }
    }

    pub(super) fn unprepared(self) -> Statement {
        match self {
            Self::Statement(statement) => statement.clone(),
            _ => self.text().into(),
        }
    }
}

macro_rules! sources {
    ($($type:ty => $variant:ident),*) => {$(
        impl AsSource for $type {
            fn source(&self) -> Source<'_> {
                Source::$variant(self)
            }
        }
    )*};
}
sources!(str => Text, String => Text, Cow<'_, str> => Text, Statement => Statement, PreparedStatement => Prepared);

impl<T: AsSource + ?Sized> AsSource for &T {
    fn source(&self) -> Source<'_> {
        T::source(self)
    }
}

impl<T: AsSource + ?Sized> AsSource for Arc<T> {
    fn source(&self) -> Source<'_> {
        T::source(self)
    }
}
