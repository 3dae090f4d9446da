#![doc = include_str!("../README.md")]

mod builder;
mod cursor;
mod error;
mod join;
mod merge;
mod name;
mod page;
mod pairs;
mod scan;
mod schema;
mod segment;
mod table;
mod task;

pub use builder::JoinBuilder;
pub use error::Error;
pub use join::Join;
pub use merge::Pair;
pub use pairs::Pairs;
pub use segment::Segment;
pub use table::{OwnedRow, Table};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/join.md")]
struct Manual;
