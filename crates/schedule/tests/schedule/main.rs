//! The schedule on a real Cassandra.

mod cleanup;
mod copies;
mod delivery;
mod failover;
mod failures;
mod format;
mod races;
mod skew;
mod support;
mod tasks;
