//! Turns what callers ask into calls, with their settings resolved.

use std::sync::Arc;

use foldhash::HashMap;
use scylla::client::session::Session;
use smallvec::SmallVec;

use super::call::{Call, Caller};
use super::ring::Ring;
use super::settings::{Settings, SettingsPool};
use super::{Ask, Prepared, Work};
use crate::plan::Role;

#[derive(Debug, Default)]
pub(super) struct Intake {
    pool: SettingsPool,
    /// The statements seen in this round, by address. A profile may be remapped between rounds.
    seen: HashMap<usize, (Arc<Prepared>, Arc<Settings>)>,
}

impl Intake {
    pub(super) fn call(
        &mut self,
        ask: Box<Ask>,
        caller: Caller,
        rank: usize,
        session: &Session,
        ring: &Ring,
    ) -> Call {
        let settings = match &ask.work {
            Work::Prepared(statement) => {
                let (_, settings) = self
                    .seen
                    .entry(Arc::as_ptr(statement).addr())
                    .or_insert_with(|| {
                        statement.known.check_once(&ring.state, ring.generation);
                        (
                            Arc::clone(statement),
                            self.pool.resolve((&statement.driver).into(), session),
                        )
                    });
                Arc::clone(settings)
            }
            Work::Text(statement) => self.pool.resolve((&**statement).into(), session),
            Work::Batch(user) => self.pool.resolve((&user.batch).into(), session),
        };
        let role = match caller {
            Caller::Waiting(_) if ask.is_read() => Role::Read,
            Caller::Waiting(_) => Role::AwaitedWrite,
            _ => Role::UnattendedWrite,
        };
        let timeout = settings
            .timeout
            .filter(|_| !matches!(caller, Caller::Fired(_)));
        Call {
            deadline: timeout.and_then(|timeout| ask.called.checked_add(timeout)),
            ask,
            caller,
            role,
            settings,
            rank: rank as u32,
            may_share: true,
            maybe_applied: false,
            claims: SmallVec::new(),
        }
    }

    pub(super) fn end_round(&mut self) {
        self.seen.clear();
        self.seen.shrink_to(64);
    }
}
