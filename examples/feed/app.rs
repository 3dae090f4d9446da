//! The service. `post` is an ordinary handler, and `feed` runs twenty of it as a group.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, routing::get};
use query_group::{Client, Error, ErrorKind, GroupLayer, QueryGroup};
use serde::{Deserialize, Serialize};

pub(crate) const FEED: &str = "SELECT post FROM feeds WHERE id = ? LIMIT 20";
pub(crate) const POST: &str = "SELECT author, body FROM posts WHERE id = ?";
pub(crate) const USER: &str = "SELECT name FROM users WHERE id = ?";
pub(crate) const LIKES: &str = "SELECT likes FROM likes WHERE post = ?";
pub(crate) const VIEWED: &str = "UPDATE views SET views = views + 1 WHERE feed = ?";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Post {
    pub(crate) id: i32,
    pub(crate) author: String,
    pub(crate) body: String,
    pub(crate) likes: i64,
}

pub(crate) fn router(db: Client) -> Router {
    Router::new()
        .route("/posts/{id}", get(post))
        .route("/feeds/{id}", get(feed))
        .layer(GroupLayer)
        .with_state(db)
}

/// Three queries in two waits. It does not know whether it serves a request or a part of a feed.
async fn post(State(db): State<Client>, Path(id): Path<i32>) -> Result<Json<Post>, Failure> {
    let (post, likes) = tokio::try_join!(db.query(POST, (id,)), db.query(LIKES, (id,)))?;
    let (author, body): (i32, String) = post.single_row()?;
    let (likes,) = likes.maybe_first_row()?.unwrap_or((0,));
    let (author,) = db.query(USER, (author,)).await?.single_row()?;
    Ok(Json(Post {
        id,
        author,
        body,
        likes,
    }))
}

/// 61 queries in three waits, and a write that it does not wait for.
async fn feed(State(db): State<Client>, Path(id): Path<i32>) -> Result<Json<Vec<Post>>, Failure> {
    let mut group = QueryGroup::named("posts");
    for row in db.query(FEED, (id,)).await?.rows()? {
        let (id,) = row?;
        group.add(post(State(db.clone()), Path(id)));
    }
    let posts = group.try_run().await?;
    db.fire(VIEWED, (id,)).await?;
    Ok(Json(posts.into_iter().map(|Json(post)| post).collect()))
}

struct Failure(Error);

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self.0.kind() {
            ErrorKind::NoRow => return StatusCode::NOT_FOUND.into_response(),
            ErrorKind::Timeout => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        tracing::error!(error = %self.0, "a request failed");
        status.into_response()
    }
}
