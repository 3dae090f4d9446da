//! Tests of the planner, which need no server.
