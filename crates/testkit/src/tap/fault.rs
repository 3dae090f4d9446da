//! Faults, and the scylla-proxy rules that carry them out.

use std::sync::Arc;
use std::time::Duration;

use scylla::errors::DbError;
use scylla_proxy::{Condition, Reaction, RequestFrame, RequestReaction, RequestRule, RunningProxy};
use tokio::runtime::Handle;

/// What goes wrong with one request. [`db_errors`](crate::db_errors) has ready-made errors.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// The server never sees it, and this error comes back.
    Refuse(DbError),
    /// The server never sees it, and nothing comes back.
    LoseRequest,
    /// The server never sees it, and every connection to that node closes.
    Disconnect,
    /// The server sees it this much later. Other requests overtake it.
    DelayRequest(Duration),
    /// It is applied, and this error comes back.
    FailApplied(DbError),
    /// It is applied, and nothing comes back.
    LoseReply,
    /// It is applied, and its connection closes in place of the reply.
    DisconnectApplied,
    /// It is applied, and the reply comes this much later.
    DelayReply(Duration),
    /// It is applied, and the reply waits for [`Tap::release`](crate::Tap::release).
    HoldReply,
}

/// A proxy rule sees only bytes, so a frame picked for a fault gets that rule's mark at its end.
pub(super) type Mark = [u8; 16];

/// One node's proxy, with a rule for each fault that was asked for so far.
pub(super) struct Rules {
    /// Taken when it is stopped.
    proxy: Option<RunningProxy>,
    runtime: Handle,
    marks: Vec<(Fault, Mark)>,
}

impl Drop for Rules {
    /// A proxy that is only dropped runs on, with a channel for each control connection it cut.
    fn drop(&mut self) {
        if let Some(proxy) = self.proxy.take() {
            self.runtime.spawn(proxy.finish());
        }
    }
}

impl Rules {
    pub(super) fn of(proxy: RunningProxy) -> Self {
        Self {
            proxy: Some(proxy),
            runtime: Handle::current(),
            marks: Vec::new(),
        }
    }

    /// The mark that makes the proxy do its part of `fault`, if it has one.
    pub(super) fn mark_for(&mut self, fault: &Fault) -> Option<Mark> {
        if let Some((_, mark)) = self.marks.iter().find(|(known, _)| known == fault) {
            return Some(*mark);
        }
        let reaction = reaction(fault)?;
        let mark: Mark = rand::random();
        let rule = RequestRule(Condition::BodyContainsCaseSensitive(mark.into()), reaction);
        self.proxy.as_mut()?.running_nodes[0].append_request_rules(vec![rule]);
        self.marks.push((fault.clone(), mark));
        Some(mark)
    }
}

fn reaction(fault: &Fault) -> Option<RequestReaction> {
    let mut pass = RequestReaction::transform_frame(Arc::new(|mut frame: RequestFrame| {
        frame.body.truncate(frame.body.len() - size_of::<Mark>());
        frame
    }));
    Some(match fault {
        Fault::Refuse(error) => RequestReaction::forge_with_error(error.clone()),
        Fault::LoseRequest => RequestReaction::drop_frame(),
        Fault::Disconnect => RequestReaction::drop_connection(),
        Fault::DelayRequest(delay) => {
            pass.to_addressee.as_mut()?.delay = Some(*delay);
            pass
        }
        Fault::FailApplied(error) => RequestReaction {
            to_addressee: pass.to_addressee,
            ..RequestReaction::forge_with_error(error.clone())
        },
        // The proxy cannot tell which request a reply answers, so the recorder does these.
        Fault::LoseReply | Fault::DisconnectApplied | Fault::DelayReply(_) | Fault::HoldReply => {
            return None;
        }
    })
}
