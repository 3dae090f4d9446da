//! What a flow's members ask of its schedule.
//!
//! The schedule visits members in no particular order, so a large flow's time goes in cache misses.
//! Flat lists of 32-bit numbers keep those few.

use std::time::Duration;

/// Members are numbered in the order added, and resources in the order first named.
#[derive(Default)]
pub(crate) struct Plan {
    /// In nanoseconds.
    pub(crate) costs: Vec<u64>,
    /// How many outside events each member waits for.
    pub(crate) events: Vec<u32>,
    /// The earlier members that must succeed first.
    pub(crate) after: Lists,
    pub(crate) resources: Lists,
}

impl Plan {
    /// Adds a member with no needs. What is pushed to the lists from now on is this member's.
    pub(crate) fn add_member(&mut self) {
        self.costs.push(0);
        self.events.push(0);
        self.after.begin_list();
        self.resources.begin_list();
    }
}

/// A list of numbers for each member, stored end to end.
#[derive(Default)]
pub(crate) struct Lists {
    starts: Vec<u32>,
    items: Vec<u32>,
}

impl Lists {
    fn begin_list(&mut self) {
        self.starts.push(narrow(self.items.len()));
    }

    /// Adds to the last list.
    pub(crate) fn push(&mut self, item: usize) {
        self.items.push(narrow(item));
    }

    pub(crate) fn of(&self, member: usize) -> impl ExactSizeIterator<Item = usize> + Clone {
        let end = self
            .starts
            .get(member + 1)
            .map_or(self.items.len(), |&end| end as usize);
        self.items[self.starts[member] as usize..end]
            .iter()
            .map(|&item| item as usize)
    }

    pub(super) fn highest(&self) -> Option<usize> {
        self.items.iter().max().map(|&item| item as usize)
    }

    /// For lists of members: for each member, those whose lists name it.
    pub(super) fn inverted(&self) -> Self {
        let mut starts = vec![0; self.starts.len()];
        for &item in &self.items {
            starts[item as usize] += 1;
        }
        // Each is first set to the end of its list, and filling the list moves it to the start.
        let mut end = 0;
        for start in &mut starts {
            end += *start;
            *start = end;
        }
        let mut items = vec![0; self.items.len()];
        for member in 0..starts.len() {
            for item in self.of(member) {
                starts[item] -= 1;
                items[starts[item] as usize] = narrow(member);
            }
        }
        Self { starts, items }
    }
}

pub(super) fn narrow(number: usize) -> u32 {
    u32::try_from(number).expect("a flow has at most 2^32 members, dependencies and resources")
}

/// Saturates at 584 years.
pub(super) fn nanos(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}
