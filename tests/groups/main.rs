//! When a group flushes, and what is in each flush. These need no server.

mod backends;
mod counting;
mod dropping;
mod echo;
mod hangs;
#[cfg(feature = "tower")]
mod layer;
mod nesting;
mod patience;
mod polling;
