//! Tests of the planner, which need no server.

mod epochs;
mod order;
mod order_model;
mod reads;
mod writes;
