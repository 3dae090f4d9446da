//! Flows, and the profile of a run.

#[allow(
    dead_code,
    reason = "shared with the tests of groups, which use the rest"
)]
#[path = "../groups/echo.rs"]
mod echo;

#[cfg(feature = "profile")]
mod advice;
#[cfg(feature = "profile")]
mod chart;
mod history;
mod log;
mod order;
#[cfg(feature = "profile")]
mod recording;
mod server;
#[cfg(feature = "profile")]
mod statements;
mod waiting;
