//! `service/feed`: the feed example over HTTP, against the same service on the plain driver.

use std::collections::HashMap;

use axum::extract::Path;
use axum::{Json, Router, routing::get};
use futures::future::join_all;
use futures::{StreamExt, stream};
use query_group::Client;
use testkit::bench::{Bench, Contest, Plain, Sample, Side, leak};
use tokio::sync::Semaphore;

use crate::app::{self, Post};
use crate::data;
use crate::http::Site;
use crate::social::{self, PlainStatement, any_feed};

const CONNECTIONS: usize = 64;
/// With so many connections a page takes about one ordinary slice.
const LONGER: u32 = 5;
/// More view counts than are ever pending.
const PENDING_VIEWS: u32 = 10_000;

pub(crate) async fn run(bench: &Bench) {
    let Some(row) = bench.row("service/feed", 2.0) else {
        return;
    };
    let session = social::session().await;
    let db = leak(Client::new(session.clone()));
    let stored = move || async move { db.wait_fired().await.unwrap() };
    let ours = visitors("ours", app::router(db.clone()), stored).await;

    let service = leak(PlainService {
        feed: PlainStatement::new(&session, app::FEED).await,
        post: PlainStatement::new(&session, app::POST).await,
        user: PlainStatement::new(&session, app::USER).await,
        likes: PlainStatement::new(&session, app::LIKES).await,
        viewed: PlainStatement::new(&session, app::VIEWED).await,
        posts_in: PlainStatement::new(&session, social::POSTS_IN).await,
        users_in: PlainStatement::new(&session, social::USERS_IN).await,
        likes_in: PlainStatement::new(&session, social::LIKES_IN).await,
        views: Semaphore::new(PENDING_VIEWS as usize),
    });
    let side = |way: Option<Plain>| {
        let feed = move |Path(id)| service.feed(way, id);
        let router = Router::new().route("/feeds/{id}", get(feed));
        let stored = move || async move { drop(service.views.acquire_many(PENDING_VIEWS).await) };
        visitors(way.map_or("IN", Plain::name), router, stored)
    };
    let plain = join_all(Plain::ALL.map(Some).map(side)).await;
    let contest = Contest::new(ours, plain).by_hand(side(None).await);
    row.run(contest.label("counted in pages").rounds(5)).await;
}

/// Asks for pages and checks them. A round lasts until its view counts are `stored`.
async fn visitors<F: Future<Output = ()> + Send + 'static>(
    name: &'static str,
    router: Router,
    stored: impl Fn() -> F + Copy + Send + Sync + 'static,
) -> Side {
    let site = leak(Site::serve(router).await);
    let visit = move |feed| async move {
        let (_, body) = site.get(&format!("/feeds/{feed}")).await;
        let posts: Vec<Post> = serde_json::from_slice(&body).unwrap();
        assert!(posts.into_iter().eq(data::posts_of(feed).map(expected)));
        1
    };
    let side = leak(Side::requests(name, CONNECTIONS, move |rng| {
        visit(any_feed(rng))
    }));
    Side::new(name, move |mut round| async move {
        round.slice *= LONGER;
        let mut sample = side.run(round).await;
        let tail = Sample::of(async {
            stored().await;
            0
        })
        .await;
        sample.elapsed += tail.elapsed;
        sample.cpu += tail.cpu;
        sample
    })
}

fn expected(id: i32) -> Post {
    Post {
        id,
        author: data::name_of(data::author_of(id)),
        body: data::body_of(id),
        likes: data::likes_of(id),
    }
}

struct PlainService {
    feed: PlainStatement,
    post: PlainStatement,
    user: PlainStatement,
    likes: PlainStatement,
    viewed: PlainStatement,
    posts_in: PlainStatement,
    users_in: PlainStatement,
    likes_in: PlainStatement,
    views: Semaphore,
}

impl PlainService {
    async fn post(&self, id: i32) -> Post {
        let (mut post, mut likes) = tokio::join!(self.post.read((id,)), self.likes.read((id,)));
        let (author, body): (i32, String) = post.remove(0);
        let (likes,) = likes.pop().unwrap_or((0,));
        let (author,) = self.user.read((author,)).await.remove(0);
        Post {
            id,
            author,
            body,
            likes,
        }
    }

    async fn posts_by_hand(&self, ids: &[i32]) -> Vec<Post> {
        let (posts, likes) = tokio::join!(self.posts_in.read((ids,)), self.likes_in.read((ids,)));
        let authors = Vec::from_iter(posts.iter().map(|post: &(i32, i32, String)| post.1));
        let names = HashMap::<i32, String>::from_iter(self.users_in.read((authors,)).await);
        let likes = HashMap::<i32, i64>::from_iter(likes);
        let post = |(id, author, body)| Post {
            id,
            author: names[&author].clone(),
            body,
            likes: likes.get(&id).copied().unwrap_or(0),
        };
        posts.into_iter().map(post).collect()
    }

    /// With no `way`, it reads through hand-written `IN`s.
    async fn feed(&'static self, way: Option<Plain>, id: i32) -> Json<Vec<Post>> {
        let ids = Vec::from_iter(self.feed.read((id,)).await.into_iter().map(|(id,)| id));
        let each = || Vec::from_iter(ids.iter().map(|&id| self.post(id)));
        let mut posts: Vec<Post> = match way {
            None => self.posts_by_hand(&ids).await,
            Some(Plain::Joined) => join_all(each()).await,
            Some(Plain::Buffered) => stream::iter(each()).buffer_unordered(128).collect().await,
            Some(Plain::Spawned) => {
                let tasks = join_all(each().into_iter().map(tokio::spawn)).await;
                tasks.into_iter().map(Result::unwrap).collect()
            }
        };
        posts.sort_by_key(|post| post.id);

        let pending = self.views.acquire().await.unwrap();
        tokio::spawn(async move {
            let PlainStatement { session, prepared } = &self.viewed;
            session.execute_unpaged(prepared, (id,)).await.unwrap();
            drop(pending);
        });
        Json(posts)
    }
}
