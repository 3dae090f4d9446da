#![doc = include_str!("../README.md")]

mod browse;
mod builder;
mod error;
mod rule;
mod runner;
mod schedule;
mod store;
mod task;
mod time;

pub use browse::{Entry, Parked};
pub use builder::ScheduleBuilder;
pub use error::Error;
pub use runner::{Batch, Delivery, Runner, RunnerStats};
pub use schedule::Schedule;
pub use task::{MAX_NAME, MAX_PAYLOAD, Status, Stored, Task, When};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/schedule.md")]
struct Manual;
