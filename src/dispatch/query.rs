//! A query in its caller's hands, and what dropping it does.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tracing::Span;

use super::awaited::WriteId;
use super::call::Answer;
use super::inbox::Event;
use super::{Ask, Link, Shared, spans};
use crate::{Batcher, Call, Error};

/// A query that has not been flushed. If it is a write, dropping it sends it.
#[derive(Debug)]
pub(crate) struct Query {
    pub(super) ask: Option<Box<Ask>>,
    pub(super) heir: Option<Arc<Shared>>,
}

impl Query {
    pub(crate) fn ask_mut(&mut self) -> &mut Ask {
        self.ask.as_mut().expect("only the dispatcher takes it")
    }

    pub(super) fn into_ask(mut self) -> Box<Ask> {
        self.ask.take().expect("it is taken once")
    }

    pub(crate) fn answer(mut self, batcher: &Batcher<Link>) -> Pending<'_> {
        let is_write = self.heir.is_some();
        let ask = self.ask_mut();
        Pending {
            span: ask.span.clone(),
            watch: Watch {
                link: batcher.backend(),
                write: is_write.then_some(ask.id),
            },
            call: batcher.call(self),
        }
    }
}

impl Drop for Query {
    fn drop(&mut self) {
        if let Some((ask, heir)) = self.ask.take().zip(self.heir.as_ref()) {
            heir.inbox.send(Event::Dropped(ask));
        }
    }
}

/// The wait for an answer. It is most of each caller's future, so it holds nothing twice.
#[derive(Debug)]
pub(crate) struct Pending<'a> {
    call: Call<'a, Link>,
    /// After `call`, so that a write is handed over before it is fenced.
    watch: Watch<'a>,
    span: Option<Box<Span>>,
}

impl Future for Pending<'_> {
    type Output = Answer;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answer> {
        let answer =
            ready!(Pin::new(&mut self.call).poll(cx)).unwrap_or_else(|_| Err(Error::stopped()));
        self.watch.write = None;
        if let (Some(span), Err(error)) = (self.span.take(), &answer) {
            spans::record_failure(&span, error);
        }
        Poll::Ready(answer)
    }
}

/// Keeps later calls behind a write that is dropped on its way.
#[derive(Debug)]
struct Watch<'a> {
    link: &'a Link,
    write: Option<WriteId>,
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        if let Some(write) = self.write {
            self.link.send(Event::Abandoned(write));
        }
    }
}
