//! A caller whose read is in two requests: a fused one that is slow, and one of its own.

use parking_lot::Mutex;

use super::call::Answer;
use super::failure;
use crate::{Error, Reply};

#[derive(Debug, Default)]
pub(super) struct Race {
    /// Taken by the first answer.
    reply: Mutex<Option<Reply<Answer>>>,
    /// The answer if both requests end without a better one.
    setback: Mutex<Option<Error>>,
}

impl Race {
    pub(super) fn start(&self, reply: Reply<Answer>) {
        *self.reply.lock() = Some(reply);
    }

    /// The way to the caller, if `answer` is the one that it gets.
    pub(super) fn finish(&self, answer: &Answer) -> Option<Reply<Answer>> {
        match answer {
            // The plain driver would not have sent a second request for a busy node to turn away.
            Err(error) if error.driver().is_some_and(failure::is_about_nodes) => {
                *self.setback.lock() = Some(error.clone());
                None
            }
            _ => self.reply.lock().take(),
        }
    }

    pub(super) fn is_over(&self) -> bool {
        self.reply.lock().as_ref().is_none_or(Reply::is_abandoned)
    }
}

impl Drop for Race {
    fn drop(&mut self) {
        if let Some(error) = self.setback.get_mut().take()
            && let Some(reply) = self.reply.get_mut().take()
        {
            reply.send(Err(error));
        }
    }
}
