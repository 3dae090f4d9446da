//! A place in one table's scan of one segment, which can go back to a mark.

use std::sync::Arc;

use futures::future::RemoteHandle;
use scylla::deserialize::row::ColumnIterator;
use scylla::errors::DeserializationError;

use crate::page::{Key, Page, Position};
use crate::scan::Scan;
use crate::{Error, Segment, task};

/// Pages kept for going back to the mark. A partition that spans more is read again, at a cost
/// in proportion to the pairs it gives.
const KEPT_PAGES: usize = 4;

/// Steps through runs: the rows of one partition in one page.
pub(crate) struct Cursor {
    scan: Arc<Scan>,
    segment: Segment,
    /// Never empty. The first page holds the mark.
    pages: Vec<Page>,
    /// Whether pages after the first have been let go.
    has_gap: bool,
    /// The page after the last of `pages`, on its way.
    ahead: Option<RemoteHandle<Result<Page, Error>>>,
    marked_run: usize,
    page: usize,
    run: usize,
}

impl Cursor {
    /// Asks for the first page at once.
    pub(crate) fn open(scan: Arc<Scan>, segment: Segment) -> Self {
        let mut cursor = Self {
            scan,
            segment,
            pages: vec![Page::default()],
            has_gap: false,
            ahead: None,
            marked_run: 0,
            page: 0,
            run: 0,
        };
        cursor.fetch_ahead(Some(cursor.scan.start()));
        cursor
    }

    /// The key of the run at the cursor, or `None` at the end of the segment.
    #[inline]
    pub(crate) async fn key(&mut self) -> Result<Option<Key<'_>>, Error> {
        while self.pages[self.page].key(self.run).is_none() && self.turn_page().await? {}
        Ok(self.pages[self.page].key(self.run))
    }

    /// The rows of the run whose key was just returned.
    #[inline]
    pub(crate) fn rows(&self) -> impl Iterator<Item = ColumnIterator<'_, '_>> {
        self.pages[self.page].rows(self.run, self.scan.wanted())
    }

    pub(crate) fn undecodable(&self, source: DeserializationError) -> Error {
        self.scan.undecodable(self.segment, source)
    }

    #[inline]
    pub(crate) fn advance(&mut self) {
        self.run += 1;
    }

    /// Gives up everything before the cursor.
    #[inline]
    pub(crate) fn mark(&mut self) {
        if self.page > 0 {
            self.pages.drain(..self.page);
            (self.page, self.has_gap) = (0, false);
        }
        self.marked_run = self.run;
    }

    #[inline]
    pub(crate) fn return_to_mark(&mut self) {
        if self.has_gap {
            self.pages.truncate(1);
            self.has_gap = false;
            self.fetch_ahead(self.pages[0].next.clone());
        }
        (self.page, self.run) = (0, self.marked_run);
    }

    async fn turn_page(&mut self) -> Result<bool, Error> {
        if self.page + 1 == self.pages.len() {
            let Some(ahead) = self.ahead.take() else {
                return Ok(false);
            };
            let page = ahead.await?;
            self.fetch_ahead(page.next.clone());
            if self.has_gap || self.pages.len() == KEPT_PAGES {
                self.pages.truncate(1);
                (self.page, self.has_gap) = (0, true);
            }
            self.pages.push(page);
        }
        (self.page, self.run) = (self.page + 1, 0);
        Ok(true)
    }

    fn fetch_ahead(&mut self, from: Option<Position>) {
        let (scan, segment) = (self.scan.clone(), self.segment);
        self.ahead = from.map(|from| task::spawn(async move { scan.page(segment, from).await }));
    }
}
