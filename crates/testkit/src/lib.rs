//! Servers, wire taps and the benchmark harness.
