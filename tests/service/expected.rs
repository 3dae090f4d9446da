//! What the examples should answer.

use serde_json::{Value, json};

use crate::data;

/// The feed service's JSON for a post.
pub(crate) fn post(id: i32) -> Value {
    let author = data::name_of(data::author_of(id));
    json!({"id": id, "author": author, "body": data::body_of(id), "likes": data::likes_of(id)})
}

/// A GraphQL query, three reads deep, for all of a feed.
pub(crate) fn graphql_query(feed: i32) -> String {
    format!("{{ feed(id: {feed}) {{ id body likes author {{ name }} }} }}")
}

pub(crate) fn graphql_data(feed: i32) -> Value {
    let nested = |mut post: Value| {
        post["author"] = json!({"name": post["author"]});
        post
    };
    json!({"feed": Value::from_iter(data::posts_of(feed).map(post).map(nested))})
}
