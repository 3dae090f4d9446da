//! Runs each request of a tower service as a group.

use std::task::{Context, Poll};

use tower_layer::Layer;
use tower_service::Service;

use super::grouped::{Grouped, grouped};

/// Runs each request of an axum, tonic or hyper service under [`grouped`].
///
/// A request that makes no query allocates nothing for it. A streamed response body is polled after
/// the request's future is done, so it is outside the group.
///
/// ```
/// use axum::{Router, routing::get};
/// use query_group::GroupLayer;
///
/// let app: Router = Router::new().route("/", get(async || "hello")).layer(GroupLayer);
/// ```
#[derive(Debug, Clone, Copy, Default)]
pub struct GroupLayer;

impl GroupLayer {
    /// The layer. It has no settings.
    pub const fn new() -> Self {
        Self
    }
}

impl<S> Layer<S> for GroupLayer {
    type Service = GroupService<S>;

    fn layer(&self, inner: S) -> GroupService<S> {
        GroupService { inner }
    }
}

/// The service that [`GroupLayer`] makes.
#[derive(Debug, Clone)]
pub struct GroupService<S> {
    inner: S,
}

impl<S: Service<Request>, Request> Service<Request> for GroupService<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = Grouped<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        grouped(self.inner.call(request))
    }
}
