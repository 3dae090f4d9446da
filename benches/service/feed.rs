//! `service/feed`: the feed example over HTTP, against the same service on the plain driver.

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
        views: Semaphore::new(PENDING_VIEWS as usize),
    });
    let mut plain = Vec::new();
    for way in Plain::ALL {
        let feed = move |Path(id)| service.feed(way, id);
        let router = Router::new().route("/feeds/{id}", get(feed));
        let stored = move || async move { drop(service.views.acquire_many(PENDING_VIEWS).await) };
        plain.push(visitors(way.name(), router, stored).await);
    }
    row.run(
        Contest::new(ours, plain)
            .label("counted in pages")
            .rounds(5),
    )
    .await;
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

    async fn feed(&'static self, way: Plain, id: i32) -> Json<Vec<Post>> {
        let ids = self.feed.read::<(i32,)>((id,)).await;
        let posts: Vec<_> = ids.into_iter().map(|(id,)| self.post(id)).collect();
        let mut posts: Vec<Post> = match way {
            Plain::Joined => join_all(posts).await,
            Plain::Buffered => stream::iter(posts).buffer_unordered(128).collect().await,
            Plain::Spawned => {
                let tasks = join_all(posts.into_iter().map(tokio::spawn)).await;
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
