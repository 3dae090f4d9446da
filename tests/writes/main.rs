//! Writes on a real Cassandra: what is sent, what is stored, and what is reported.

mod batching;
mod bed;
mod buffer;
mod closing;
mod dropping;
mod failures;
mod firing;
mod logs;
mod order;
mod property;
mod restart;
mod warnings;
