//! Which member starts next. It has no clock and no futures, so a profile can replay it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::plan::{Lists, Plan, narrow};

/// The last thing that a member waited for before it started.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Wait {
    Nothing,
    Event,
    /// This member to succeed.
    Dependency(u32),
    /// This member to release a resource.
    Resource(u32),
    /// This member to leave its slot.
    Slot(u32),
}

/// The longest remaining path, then the earliest added.
type Priority = (u64, Reverse<usize>);

pub(crate) struct Schedule {
    plan: Plan,
    dependants: Lists,
    queue: Queue,
    resources: Vec<Resource>,
    free_slots: usize,
    last_to_end: u32,
}

/// The members that have not started.
struct Queue {
    members: Vec<Entry>,
    ready: BinaryHeap<Priority>,
    /// Counts the times that nothing more could start. A member that was ready in an earlier round
    /// has waited for a slot.
    round: u32,
}

struct Entry {
    remaining_path: u64,
    /// Dependencies and events still to come.
    unmet: u32,
    wait: Wait,
    ready_in_round: u32,
}

#[derive(Default)]
struct Resource {
    held: bool,
    last_holder: u32,
    /// Members set aside until it is free, so that they are not looked at again for every slot.
    waiting: BinaryHeap<Priority>,
}

impl Schedule {
    pub(crate) fn new(limit: usize, plan: Plan) -> Self {
        let mut resources = Vec::new();
        resources.resize_with(
            plan.resources.highest().map_or(0, |highest| highest + 1),
            Resource::default,
        );
        Self {
            dependants: plan.after.inverted(),
            queue: Queue::new(&plan),
            plan,
            resources,
            free_slots: limit,
            last_to_end: 0,
        }
    }

    pub(crate) fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Gives a slot and its resources to the most urgent member that can start.
    pub(crate) fn start_next(&mut self) -> Option<(usize, Wait)> {
        while self.free_slots > 0
            && let Some(priority @ (_, Reverse(index))) = self.queue.ready.pop()
        {
            let held = self
                .plan
                .resources
                .of(index)
                .find(|&wanted| self.resources[wanted].held);
            if let Some(held) = held {
                self.resources[held].waiting.push(priority);
                // It may have been next in line for another resource, which must not now lie idle.
                self.offer_resources_of(index);
                continue;
            }
            for wanted in self.plan.resources.of(index) {
                self.resources[wanted].held = true;
                self.resources[wanted].last_holder = narrow(index);
            }
            self.free_slots -= 1;
            let member = &self.queue.members[index];
            let at_once = member.ready_in_round == self.queue.round;
            return Some((
                index,
                if at_once {
                    member.wait
                } else {
                    Wait::Slot(self.last_to_end)
                },
            ));
        }
        self.queue.round = self.queue.round.wrapping_add(1);
        None
    }

    pub(crate) fn event_happened(&mut self, index: usize) {
        self.queue.meet_need(index, Wait::Event);
    }

    pub(crate) fn succeeded(&mut self, index: usize) {
        self.release(index);
        for dependant in self.dependants.of(index) {
            self.queue
                .meet_need(dependant, Wait::Dependency(narrow(index)));
        }
    }

    /// Calls `skip` for each member that now can never start. It says whether that was news.
    pub(crate) fn failed(&mut self, index: usize, mut skip: impl FnMut(usize) -> bool) {
        self.release(index);
        let mut doomed = Vec::from_iter(self.dependants.of(index));
        while let Some(index) = doomed.pop() {
            if skip(index) {
                doomed.extend(self.dependants.of(index));
            }
        }
    }

    fn release(&mut self, index: usize) {
        self.free_slots += 1;
        self.last_to_end = narrow(index);
        for held in self.plan.resources.of(index) {
            self.resources[held].held = false;
        }
        self.offer_resources_of(index);
    }

    fn offer_resources_of(&mut self, index: usize) {
        for resource in self.plan.resources.of(index) {
            let resource = &mut self.resources[resource];
            if !resource.held
                && let Some((_, Reverse(next))) = resource.waiting.pop()
            {
                self.queue
                    .make_ready(next, Wait::Resource(resource.last_holder));
            }
        }
    }
}

impl Queue {
    fn new(plan: &Plan) -> Self {
        let mut members =
            Vec::from_iter(plan.events.iter().enumerate().map(|(index, events)| Entry {
                remaining_path: 0,
                unmet: events + narrow(plan.after.of(index).len()),
                wait: Wait::Nothing,
                ready_in_round: 0,
            }));
        let mut ready = Vec::new();
        // Backwards, so that each member's dependants have already passed their paths on to it.
        for index in (0..members.len()).rev() {
            let path = members[index]
                .remaining_path
                .saturating_add(plan.costs[index]);
            members[index].remaining_path = path;
            for before in plan.after.of(index) {
                members[before].remaining_path = members[before].remaining_path.max(path);
            }
            if members[index].unmet == 0 {
                ready.push((path, Reverse(index)));
            }
        }
        Self {
            members,
            ready: ready.into(),
            round: 0,
        }
    }

    fn meet_need(&mut self, index: usize, wait: Wait) {
        self.members[index].unmet -= 1;
        if self.members[index].unmet == 0 {
            self.make_ready(index, wait);
        }
    }

    fn make_ready(&mut self, index: usize, wait: Wait) {
        let member = &mut self.members[index];
        member.wait = wait;
        member.ready_in_round = self.round;
        self.ready.push((member.remaining_path, Reverse(index)));
    }
}
