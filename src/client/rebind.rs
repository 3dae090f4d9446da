//! When values that do not fit a statement get a second try.

use std::sync::Arc;

use crate::dispatch::{Catalog, Prepared};

/// A cached text may be older than a change to its table, so a call may prepare it again, once.
pub(super) struct Rebind<'a>(Option<&'a Catalog>);

impl<'a> Rebind<'a> {
    pub(super) fn once(catalog: &'a Catalog) -> Self {
        Self(Some(catalog))
    }

    /// Forgets those of `statements` that are outdated, and says whether to try again.
    pub(super) fn is_due<'s>(
        &mut self,
        statements: impl IntoIterator<Item = &'s Arc<Prepared>>,
    ) -> bool {
        self.0.take().is_some_and(|catalog| {
            let forget =
                |any, statement: &Arc<Prepared>| catalog.forget_if_outdated(statement) || any;
            statements.into_iter().fold(false, forget)
        })
    }
}
