//! One query on its way through the dispatcher.

use std::sync::Arc;
use std::time::Instant;
use std::{fmt, mem};

use scylla::response::PagingState;
use scylla::statement::Consistency;
use scylla::statement::batch::Batch;
use scylla::statement::unprepared::Statement;
use smallvec::SmallVec;
use tracing::Span;

use super::Prepared;
use super::awaited::WriteId;
use super::race::Race;
use super::settings::Settings;
use crate::cql::{Reason, Verb};
use crate::plan::{Claim, Epoch, Role, Scope};
use crate::{BoundValues, Error, Reply, Rows};

pub(super) type Answer = Result<Rows, Error>;
/// With no room inline, as most calls have none; unlike a `Vec` it then grows to one.
pub(super) type Claims = SmallVec<[Claim; 0]>;

pub(crate) enum Work {
    Prepared(Arc<Prepared>),
    /// DDL, or a statement that a frozen node keeps from being prepared.
    Text(Box<Statement>),
    Batch(Box<UserBatch>),
}

impl Work {
    pub(crate) const BATCH_TEXT: &str = "BATCH";

    pub(super) fn text(&self) -> &str {
        match self {
            Self::Prepared(statement) => statement.driver.get_statement(),
            Self::Text(statement) => &statement.contents,
            Self::Batch(_) => Self::BATCH_TEXT,
        }
    }
}

impl fmt::Debug for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().fmt(f)
    }
}

pub(crate) struct UserBatch {
    pub(crate) batch: Batch,
    pub(crate) values: Vec<BoundValues>,
    /// What its statements touch, unless that is unknown for one of them.
    pub(crate) scopes: Option<Vec<Scope>>,
}

/// What a caller asked for.
#[derive(Debug)]
pub(crate) struct Ask {
    /// Zero unless it is an awaited write.
    pub(crate) id: WriteId,
    pub(crate) work: Work,
    pub(crate) values: BoundValues,
    /// Set if it wants this one page.
    pub(crate) page: Option<Box<PagingState>>,
    /// Where to send it.
    pub(crate) token: Option<i64>,
    pub(crate) called: Instant,
    pub(crate) span: Option<Box<Span>>,
}

impl Ask {
    pub(crate) fn prepared(&self) -> Option<&Arc<Prepared>> {
        match &self.work {
            Work::Prepared(statement) => Some(statement),
            _ => None,
        }
    }

    pub(super) fn is_read(&self) -> bool {
        match &self.work {
            Work::Prepared(statement) => statement.known.shape.verb == Verb::Select,
            Work::Text(statement) => Verb::of(&statement.contents) == Verb::Select,
            Work::Batch(_) => false,
        }
    }
}

impl Prepared {
    /// What in its settings gives each call a request of its own.
    pub(crate) fn settings_obstacle(&self, consistency: Consistency) -> Option<Reason> {
        let is_counter = self
            .known
            .write_shape()
            .is_some_and(|write| write.is_counter);
        // A batch skips the server's check of the level.
        let needs_own_request =
            consistency.is_serial() || (is_counter && consistency == Consistency::Any);
        self.is_observed
            .then_some(Reason::Observed)
            .or(needs_own_request.then_some(Reason::Consistency))
    }
}

#[derive(Debug)]
pub(super) enum Caller {
    Waiting(Reply<Answer>),
    Racing(Arc<Race>),
    Fired(Epoch),
    /// It dropped its write before the flush.
    Gone(Epoch),
}

impl Caller {
    /// The way to give it `answer`, unless it is not to have that one.
    pub(super) fn into_reply(self, answer: &Answer) -> Option<Reply<Answer>> {
        match self {
            Self::Waiting(reply) => Some(reply),
            Self::Racing(race) => race.finish(answer),
            Self::Fired(_) | Self::Gone(_) => None,
        }
    }

    fn is_abandoned(&self) -> bool {
        match self {
            Self::Waiting(reply) => reply.is_abandoned(),
            Self::Racing(race) => race.is_over(),
            Self::Fired(_) | Self::Gone(_) => false,
        }
    }
}

#[derive(Debug)]
pub(super) struct Call {
    /// Boxed, as a call is moved from queue to queue.
    pub(super) ask: Box<Ask>,
    pub(super) caller: Caller,
    pub(super) role: Role,
    pub(super) settings: Arc<Settings>,
    /// A fired write has none: its timeout runs from each send.
    pub(super) deadline: Option<Instant>,
    /// Its place in its flush. Each flush's first queries go before any flush's last.
    pub(super) rank: u32,
    /// False once a shared request has failed it.
    pub(super) may_share: bool,
    /// Whether an earlier attempt may have stored it.
    pub(super) maybe_applied: bool,
    pub(super) claims: Claims,
}

impl Call {
    /// Its statement, if nothing but its values and its shape could keep it from sharing a request.
    pub(super) fn shareable(&self) -> Option<&Prepared> {
        let statement = self.ask.prepared().filter(|_| self.ask.page.is_none())?;
        statement
            .settings_obstacle(self.settings.consistency)
            .is_none()
            .then_some(statement)
    }

    /// Whether it should leave unsent.
    pub(super) fn is_moot(&self, now: Instant) -> bool {
        let is_abandoned = self.role == Role::Read && self.caller.is_abandoned();
        is_abandoned || self.deadline.is_some_and(|deadline| deadline <= now)
    }

    /// A copy of this read to send alone, in a race with it.
    pub(super) fn rival(&mut self) -> Self {
        let race = Arc::new(Race::default());
        let caller = mem::replace(&mut self.caller, Caller::Racing(Arc::clone(&race)));
        let Caller::Waiting(reply) = caller else {
            unreachable!("a read is fused once, and only for a caller")
        };
        race.start(reply);
        let statement = self.ask.prepared().expect("only prepared reads fuse");
        Self {
            ask: Box::new(Ask {
                work: Work::Prepared(Arc::clone(statement)),
                values: self.ask.values.clone(),
                page: None,
                span: self.ask.span.take(),
                ..*self.ask
            }),
            caller: Caller::Racing(race),
            settings: Arc::clone(&self.settings),
            may_share: false,
            claims: mem::take(&mut self.claims),
            ..*self
        }
    }

    pub(super) fn expired(&self) -> Error {
        Error::expired(self.settings.timeout.unwrap_or_default())
    }
}
