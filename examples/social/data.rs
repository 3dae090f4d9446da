//! The tables and the made-up data of a small social network, for the service examples.

use std::ops::Range;

use query_group::{Client, Error, QueryGroup};

/// Posts in a feed.
pub(crate) const PAGE: i32 = 20;

pub(crate) const TABLES: &[&str] = &[
    "CREATE TABLE IF NOT EXISTS feeds (id int, place int, post int, PRIMARY KEY (id, place))",
    "CREATE TABLE IF NOT EXISTS posts (id int PRIMARY KEY, author int, body text)",
    "CREATE TABLE IF NOT EXISTS users (id int PRIMARY KEY, name text)",
    "CREATE TABLE IF NOT EXISTS likes (post int PRIMARY KEY, likes bigint)",
    "CREATE TABLE IF NOT EXISTS views (feed int PRIMARY KEY, views counter)",
];

pub(crate) fn posts_of(feed: i32) -> Range<i32> {
    feed * PAGE..(feed + 1) * PAGE
}

pub(crate) fn author_of(post: i32) -> i32 {
    post ^ 1
}

pub(crate) fn body_of(post: i32) -> String {
    format!("{:.<100}", format!("Post {post}"))
}

pub(crate) fn name_of(user: i32) -> String {
    format!("user{user}")
}

/// One post in ten has no likes, and so no row for them.
pub(crate) fn likes_of(post: i32) -> i64 {
    (post % 10).into()
}

/// Stores the feeds numbered below `feeds`, with their posts, authors and likes.
pub(crate) async fn fill(db: &Client, feeds: i32) -> Result<(), Error> {
    for feed in 0..feeds {
        let posts = posts_of(feed).map(|post| store(db, feed, post));
        QueryGroup::from_iter(posts).try_run().await?;
    }
    Ok(())
}

async fn store(db: &Client, feed: i32, post: i32) -> Result<(), Error> {
    let (author, likes) = (author_of(post), likes_of(post));
    let entry = "INSERT INTO feeds (id, place, post) VALUES (?, ?, ?)";
    let text = "INSERT INTO posts (id, author, body) VALUES (?, ?, ?)";
    let user = "INSERT INTO users (id, name) VALUES (?, ?)";
    let liked = "INSERT INTO likes (post, likes) VALUES (?, ?)";
    tokio::try_join!(
        db.query(entry, (feed, post % PAGE, post)),
        db.query(text, (post, author, body_of(post))),
        db.query(user, (author, name_of(author))),
    )?;
    if likes > 0 {
        db.query(liked, (post, likes)).await?;
    }
    Ok(())
}
