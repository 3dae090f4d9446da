//! Resolvers that each ask for what they need. There is no loader.

use async_graphql::{
    ComplexObject, Context, EmptyMutation, EmptySubscription, Object, Result, Schema, SimpleObject,
};
use futures::future::try_join_all;
use query_group::Client;

pub(crate) fn schema(db: Client) -> Schema<Query, EmptyMutation, EmptySubscription> {
    Schema::build(Query, EmptyMutation, EmptySubscription)
        .data(db)
        .finish()
}

pub(crate) struct Query;

#[Object]
impl Query {
    async fn feed(&self, context: &Context<'_>, id: i32) -> Result<Vec<Post>> {
        let db = context.data::<Client>()?;
        let select = "SELECT post FROM feeds WHERE id = ? LIMIT 20";
        let rows = db.query(select, (id,)).await?;
        try_join_all(
            rows.rows::<(i32,)>()?
                .map(async |row| post(db, row?.0).await),
        )
        .await
    }
}

async fn post(db: &Client, id: i32) -> Result<Post> {
    let select = "SELECT author, body FROM posts WHERE id = ?";
    let (author, body) = db.query(select, (id,)).await?.single_row()?;
    Ok(Post { id, body, author })
}

#[derive(SimpleObject)]
#[graphql(complex)]
struct Post {
    id: i32,
    body: String,
    #[graphql(skip)]
    author: i32,
}

#[ComplexObject]
impl Post {
    async fn author(&self, context: &Context<'_>) -> Result<User> {
        let db = context.data::<Client>()?;
        let select = "SELECT name FROM users WHERE id = ?";
        let (name,) = db.query(select, (self.author,)).await?.single_row()?;
        Ok(User { name })
    }

    async fn likes(&self, context: &Context<'_>) -> Result<i64> {
        let db = context.data::<Client>()?;
        let select = "SELECT likes FROM likes WHERE post = ?";
        let likes = db.query(select, (self.id,)).await?.maybe_first_row()?;
        Ok(likes.map_or(0, |(likes,)| likes))
    }
}

#[derive(SimpleObject)]
pub(crate) struct User {
    pub(crate) name: String,
}
