//! Which member starts next. It has no clock and no futures, so a profile can replay it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;
use std::time::Duration;

use smallvec::SmallVec;

/// Member or resource numbers. Most members name at most two.
pub(crate) type Numbers = SmallVec<[usize; 2]>;

/// What a member asks of the schedule.
#[derive(Debug, Clone, Default)]
pub(crate) struct Needs {
    pub(crate) cost: Duration,
    /// Members that must succeed first. All have lower numbers than this one.
    pub(crate) after: Numbers,
    pub(crate) resources: Numbers,
    /// How many outside events must happen first.
    pub(crate) events: usize,
}

/// The last thing that a member waited for before it started.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Wait {
    Nothing,
    Event,
    /// This member to succeed.
    Dependency(usize),
    /// This member to release a resource.
    Resource(usize),
    /// This member to leave its slot.
    Slot(usize),
}

/// The longest remaining path, then the earliest added.
type Priority = (Duration, Reverse<usize>);

pub(crate) struct Schedule {
    members: Vec<Entry>,
    ready: BinaryHeap<Priority>,
    resources: Vec<Resource>,
    free_slots: usize,
    last_to_end: usize,
    /// Counts the times that nothing more could start. A member that was ready in an earlier round
    /// has waited for a slot.
    round: u64,
}

struct Entry {
    needs: Needs,
    dependants: Numbers,
    remaining_path: Duration,
    /// Dependencies and events still to come.
    unmet: usize,
    wait: Wait,
    ready_in_round: u64,
}

#[derive(Default)]
struct Resource {
    held: bool,
    last_holder: usize,
    /// Members set aside until it is free, so that they are not looked at again for every slot.
    waiting: BinaryHeap<Priority>,
}

impl Schedule {
    pub(crate) fn new(limit: usize, needs: impl Iterator<Item = Needs>) -> Self {
        let mut members = Vec::from_iter(needs.map(|needs| Entry {
            dependants: Numbers::new(),
            remaining_path: Duration::ZERO,
            unmet: needs.after.len() + needs.events,
            wait: Wait::Nothing,
            ready_in_round: 0,
            needs,
        }));
        let mut ready = Vec::new();
        // Backwards, so that each member's dependants have already passed their paths on to it.
        for index in (0..members.len()).rev() {
            let (earlier, rest) = members.split_at_mut(index);
            let member = &mut rest[0];
            member.remaining_path = member.remaining_path.saturating_add(member.needs.cost);
            for &before in &member.needs.after {
                let before = &mut earlier[before];
                before.remaining_path = before.remaining_path.max(member.remaining_path);
                before.dependants.push(index);
            }
            if member.unmet == 0 {
                ready.push((member.remaining_path, Reverse(index)));
            }
        }
        let mut resources = Vec::new();
        let highest = members
            .iter()
            .flat_map(|member| &member.needs.resources)
            .max();
        resources.resize_with(highest.map_or(0, |highest| highest + 1), Resource::default);
        Self {
            members,
            ready: ready.into(),
            resources,
            free_slots: limit,
            last_to_end: 0,
            round: 0,
        }
    }

    pub(crate) fn needs(&self, index: usize) -> &Needs {
        &self.members[index].needs
    }

    /// Gives a slot and its resources to the most urgent member that can start.
    pub(crate) fn start_next(&mut self) -> Option<(usize, Wait)> {
        while self.free_slots > 0
            && let Some(priority @ (_, Reverse(index))) = self.ready.pop()
        {
            let member = &self.members[index];
            if let Some(&held) = member
                .needs
                .resources
                .iter()
                .find(|&&wanted| self.resources[wanted].held)
            {
                self.resources[held].waiting.push(priority);
                // It may have been next in line for another resource, which must not now lie idle.
                self.offer_resources_of(index);
                continue;
            }
            for &wanted in &member.needs.resources {
                self.resources[wanted].held = true;
                self.resources[wanted].last_holder = index;
            }
            self.free_slots -= 1;
            let at_once = member.ready_in_round == self.round;
            return Some((
                index,
                if at_once {
                    member.wait
                } else {
                    Wait::Slot(self.last_to_end)
                },
            ));
        }
        self.round += 1;
        None
    }

    pub(crate) fn event_happened(&mut self, index: usize) {
        self.meet_need(index, Wait::Event);
    }

    pub(crate) fn succeeded(&mut self, index: usize) {
        for dependant in self.end(index) {
            self.meet_need(dependant, Wait::Dependency(index));
        }
    }

    /// Calls `skip` for each member that now can never start. It says whether that was news.
    pub(crate) fn failed(&mut self, index: usize, mut skip: impl FnMut(usize) -> bool) {
        let mut doomed = self.end(index);
        while let Some(index) = doomed.pop() {
            if skip(index) {
                doomed.extend_from_slice(&self.members[index].dependants);
            }
        }
    }

    /// Frees what a member held, and gives its dependants.
    fn end(&mut self, index: usize) -> Numbers {
        self.free_slots += 1;
        self.last_to_end = index;
        for &held in &self.members[index].needs.resources {
            self.resources[held].held = false;
        }
        self.offer_resources_of(index);
        mem::take(&mut self.members[index].dependants)
    }

    fn offer_resources_of(&mut self, index: usize) {
        for position in 0..self.members[index].needs.resources.len() {
            let resource = &mut self.resources[self.members[index].needs.resources[position]];
            if !resource.held
                && let Some((_, Reverse(next))) = resource.waiting.pop()
            {
                let wait = Wait::Resource(resource.last_holder);
                self.make_ready(next, wait);
            }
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
