//! The queue of one partition.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Epoch, NodeId, Scope};

/// The pause after a lane's first failed attempt. It doubles with each further one.
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
/// Short enough that writes flow again soon after an outage.
const MAX_BACKOFF: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Read,
    /// A write whose caller waits, and so keeps its own calls in order.
    AwaitedWrite,
    /// A write with nobody waiting. Later calls on its partition go after it.
    UnattendedWrite,
}

/// A write's hold on its lane, to be handed back when the write has ended.
#[derive(Debug)]
pub(crate) struct Claim {
    pub(super) scope: Scope,
    /// An unattended write's epoch among those that writes wait for.
    pub(super) epoch: Option<Epoch>,
    /// The same for reads, which stop waiting for a write that is failing.
    pub(super) read_epoch: Option<Epoch>,
    /// The node that took the lane's previous write. Its clock should stamp this one too.
    pub(crate) coordinator: Option<NodeId>,
}

impl Claim {
    /// That of a write which has waited for nothing.
    pub(crate) fn on(scope: Scope) -> Self {
        Self {
            scope,
            epoch: None,
            read_epoch: None,
            coordinator: None,
        }
    }
}

#[derive(Debug)]
pub(super) struct Entry<T> {
    pub(super) item: T,
    pub(super) role: Role,
    pub(super) claim: Claim,
}

/// A lane's failed attempts since it last stored a write.
#[derive(Debug)]
pub(super) struct Trouble {
    pub(super) since: Instant,
    /// How many pauses it has caused.
    pub(super) pauses: u32,
    /// The end of the pause that it is in.
    pub(super) resumes: Option<Instant>,
}

#[derive(Debug)]
pub(super) struct Lane<T> {
    pub(super) waiting: VecDeque<Entry<T>>,
    /// Writes that have been let go and have not ended.
    pub(super) outstanding: usize,
    /// Whether those are unattended.
    is_exclusive: bool,
    /// Unattended writes, waiting or outstanding.
    pub(super) unattended: usize,
    pub(super) coordinator: Option<NodeId>,
    pub(super) trouble: Option<Trouble>,
    /// Whether it is listed to be advanced.
    pub(super) is_stirred: bool,
}

impl<T> Default for Lane<T> {
    fn default() -> Self {
        Self {
            waiting: VecDeque::new(),
            outstanding: 0,
            is_exclusive: false,
            unattended: 0,
            coordinator: None,
            trouble: None,
            is_stirred: false,
        }
    }
}

impl<T> Lane<T> {
    pub(super) fn is_unused(&self) -> bool {
        self.outstanding == 0 && self.waiting.is_empty()
    }

    /// Whether a call at the front may go.
    fn is_open_to(&self, role: Role) -> bool {
        match role {
            Role::UnattendedWrite => {
                let is_paused = |trouble: &Trouble| trouble.resumes.is_some();
                self.outstanding == 0 && !self.trouble.as_ref().is_some_and(is_paused)
            }
            _ => self.outstanding == 0 || !self.is_exclusive,
        }
    }

    /// Whether a call need not queue. An unattended write always does, for those that come with
    /// it to share its request.
    pub(super) fn lets_pass(&self, role: Role) -> bool {
        role != Role::UnattendedWrite && self.waiting.is_empty() && self.is_open_to(role)
    }

    /// Counts in a write that is on its way.
    pub(super) fn occupy(&mut self, role: Role) {
        self.outstanding += 1;
        self.is_exclusive = role == Role::UnattendedWrite;
    }

    pub(super) fn let_go(
        &mut self,
        Entry {
            item,
            role,
            mut claim,
        }: Entry<T>,
    ) -> (T, Option<Claim>) {
        if role == Role::Read {
            return (item, None);
        }
        self.occupy(role);
        claim.coordinator = self.coordinator;
        (item, Some(claim))
    }

    /// Lets go of what can go now. `run` is as for [`Order::advance`](super::Order::advance).
    /// An entry at the front that `is_void` waits for nothing, and moves to `void`.
    pub(super) fn advance(
        &mut self,
        run: impl Fn(&mut dyn Iterator<Item = (Role, &T)>) -> usize,
        is_void: impl Fn(&T) -> bool,
        ready: &mut Vec<(T, Option<Claim>)>,
        void: &mut Vec<Entry<T>>,
    ) {
        let is_write = |entry: &Entry<T>| entry.role != Role::Read && !is_void(&entry.item);
        while let Some(front) = self.waiting.front() {
            let role = front.role;
            if is_void(&front.item) {
                self.unattended -= usize::from(role == Role::UnattendedWrite);
                void.extend(self.waiting.pop_front());
            } else if !self.is_open_to(role) {
                break;
            } else if role == Role::UnattendedWrite {
                let writes = self.waiting.iter().filter(|entry| is_write(entry));
                let count = run(&mut writes.map(|entry| (entry.role, &entry.item)));
                self.let_go_first(count, |entry| entry.role == role && is_write(entry), ready);
            } else {
                self.let_go_first(1, |_| true, ready);
            }
        }
        // Spare room would not count against the fire buffer, and lanes can be many.
        if self.waiting.len() <= self.waiting.capacity() / 4 {
            self.waiting.shrink_to(self.waiting.len() * 2);
        }
    }

    /// Lets go of the first `count` entries that `is_picked`. Those between them keep their places.
    fn let_go_first(
        &mut self,
        mut count: usize,
        is_picked: impl Fn(&Entry<T>) -> bool,
        ready: &mut Vec<(T, Option<Claim>)>,
    ) {
        let mut overtaken = Vec::new();
        while count > 0 {
            let entry = self
                .waiting
                .pop_front()
                .expect("a run is part of the queue");
            if is_picked(&entry) {
                ready.push(self.let_go(entry));
                count -= 1;
            } else {
                overtaken.push(entry);
            }
        }
        for entry in overtaken.into_iter().rev() {
            self.waiting.push_front(entry);
        }
    }

    /// Notes a failed attempt. Gives the end of the pause that this starts, if it starts one.
    pub(super) fn fail(&mut self, now: Instant) -> Option<Instant> {
        let trouble = self.trouble.get_or_insert(Trouble {
            since: now,
            pauses: 0,
            resumes: None,
        });
        if trouble.resumes.is_some() {
            return None;
        }
        let backoff = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(trouble.pauses));
        trouble.pauses += 1;
        trouble.resumes = Some(now + backoff.min(MAX_BACKOFF));
        self.coordinator = None;
        trouble.resumes
    }

    /// Takes out the entries that `is_unwanted` picks.
    pub(super) fn remove(
        &mut self,
        mut is_unwanted: impl FnMut(&Entry<T>) -> bool,
        removed: &mut Vec<Entry<T>>,
    ) {
        if self.waiting.iter().any(&mut is_unwanted) {
            let mut waiting = Vec::from(std::mem::take(&mut self.waiting));
            for entry in waiting.extract_if(.., |entry| is_unwanted(entry)) {
                self.unattended -= usize::from(entry.role == Role::UnattendedWrite);
                removed.push(entry);
            }
            self.waiting = waiting.into();
        }
    }
}
