//! The client on a cluster, under load and under faults.

mod cluster;
#[path = "../common/reads/mod.rs"]
mod generated;
mod guardrails;
mod load;
mod reads;
mod rig;
mod schema;
mod soak;
mod writes;
