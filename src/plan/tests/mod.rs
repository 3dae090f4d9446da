//! Tests of the planner, which need no server.

mod epochs;
mod limits;
mod order;
mod order_model;
mod placement;
mod reads;
mod turns;
mod writes;
