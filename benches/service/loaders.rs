//! The GraphQL example's schema as it is usually written: DataLoaders over hand-written `IN`.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_graphql::dataloader::{DataLoader, Loader};
use async_graphql::{
    ComplexObject, Context, EmptyMutation, EmptySubscription, Object, Schema, SimpleObject,
};
use scylla::client::session::Session;

use crate::app;
use crate::schema::User;
use crate::social::{LIKES_IN, POSTS_IN, PlainStatement, USERS_IN};

#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    pub(crate) delay: Duration,
    pub(crate) batch_size: usize,
    /// Whether the root field has a loader too. It helps only when requests meet.
    pub(crate) loads_feeds: bool,
}

/// With no `tuning`, the loader has its default settings. It is shared by all requests.
pub(crate) async fn schema(
    session: &Arc<Session>,
    tuning: Option<Tuning>,
) -> Schema<Query, EmptyMutation, EmptySubscription> {
    let prepare = |text| PlainStatement::new(session, text);
    let store = Store {
        feeds: prepare("SELECT id, post FROM feeds WHERE id IN ? PER PARTITION LIMIT 20").await,
        posts: prepare(POSTS_IN).await,
        users: prepare(USERS_IN).await,
        likes: prepare(LIKES_IN).await,
    };
    let mut loader = DataLoader::new(store, tokio::spawn);
    let mut feed = Some(prepare(app::FEED).await);
    if let Some(tuning) = tuning {
        loader = loader.delay(tuning.delay).max_batch_size(tuning.batch_size);
        feed.take_if(|_| tuning.loads_feeds);
    }
    let schema = Schema::build(Query { feed }, EmptyMutation, EmptySubscription);
    schema.data(loader).finish()
}

struct Store {
    feeds: PlainStatement,
    posts: PlainStatement,
    users: PlainStatement,
    likes: PlainStatement,
}

/// A loader of the keys of one table. `$add` puts a row into the map of answers.
macro_rules! loader {
    ($key:ident => $value:ty, $table:ident, $row:ty, $add:expr) => {
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        struct $key(i32);

        impl Loader<$key> for Store {
            type Value = $value;
            type Error = Infallible;

            async fn load(&self, keys: &[$key]) -> Result<HashMap<$key, $value>, Infallible> {
                let add: fn(&mut HashMap<$key, $value>, $row) = $add;
                let keys = Vec::from_iter(keys.iter().map(|key| key.0));
                let mut found = HashMap::with_capacity(keys.len());
                for row in self.$table.read((keys,)).await {
                    add(&mut found, row);
                }
                Ok(found)
            }
        }
    };
}

loader!(FeedId => Vec<i32>, feeds, (i32, i32), |found, (id, post)| {
    found.entry(FeedId(id)).or_default().push(post)
});
loader!(PostId => Post, posts, (i32, i32, String), |found, (id, author, body)| {
    found.insert(PostId(id), Post { id, body, author });
});
loader!(UserId => String, users, (i32, String), |found, (id, name)| {
    found.insert(UserId(id), name);
});
loader!(LikesOf => i64, likes, (i32, i64), |found, (post, likes)| {
    found.insert(LikesOf(post), likes);
});

fn loader<'a>(context: &Context<'a>) -> &'a DataLoader<Store> {
    context.data_unchecked()
}

pub(crate) struct Query {
    feed: Option<PlainStatement>,
}

#[Object]
impl Query {
    async fn feed(&self, context: &Context<'_>, id: i32) -> Vec<Post> {
        let ids = match &self.feed {
            Some(feed) => Vec::from_iter(feed.read((id,)).await.into_iter().map(|(id,)| id)),
            None => {
                let Ok(ids) = loader(context).load_one(FeedId(id)).await;
                ids.unwrap_or_default()
            }
        };
        let ids = Vec::from_iter(ids.into_iter().map(PostId));
        let Ok(mut posts) = loader(context).load_many(ids.clone()).await;
        ids.iter().filter_map(|id| posts.remove(id)).collect()
    }
}

#[derive(Clone, SimpleObject)]
#[graphql(complex)]
struct Post {
    id: i32,
    body: String,
    #[graphql(skip)]
    author: i32,
}

#[ComplexObject]
impl Post {
    async fn author(&self, context: &Context<'_>) -> Option<User> {
        let Ok(name) = loader(context).load_one(UserId(self.author)).await;
        name.map(|name| User { name })
    }

    async fn likes(&self, context: &Context<'_>) -> i64 {
        let Ok(likes) = loader(context).load_one(LikesOf(self.id)).await;
        likes.unwrap_or(0)
    }
}
