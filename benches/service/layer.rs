//! `service/layer`: what `GroupLayer` costs a handler that makes no query.

use axum::body::Body;
use axum::http::{Request, StatusCode};
use axum::{Router, routing::get};
use query_group::GroupLayer;
use testkit::bench::{BUSY, Bench, Contest, Side, leak};
use tower_layer::{Identity, Layer};
use tower_service::Service;

use crate::http::Site;

/// The difference is far smaller than one round's noise.
const ROUNDS: usize = 41;
const CALLS: u64 = 20_000;

fn hello() -> Router {
    Router::new().route("/", get(async || "hello"))
}

pub(crate) async fn run(bench: &Bench) {
    if let Some(row) = bench.row("service/layer", 0.98) {
        let ours = over_http("ours", hello().layer(GroupLayer)).await;
        let bare = over_http("no layer", hello()).await;
        // `Router::layer` boxes each route once more, whatever the layer does.
        let empty = over_http("an empty layer", hello().layer(Identity::new())).await;
        let contest = Contest::new(ours, [bare]).by_hand(empty);
        row.run(contest.rounds(ROUNDS)).await;
    }
    if let Some(row) = bench.row("service/layer-call", None) {
        let ours = called("ours", GroupLayer.layer(hello()));
        let contest = Contest::new(ours, [called("no layer", hello())]);
        row.run(contest.label("no HTTP").rounds(ROUNDS)).await;
    }
}

async fn over_http(name: &'static str, router: Router) -> Side {
    let site = leak(Site::serve(router).await);
    Side::requests(name, BUSY, move |_| async move {
        assert_eq!(site.get("/").await.1, "hello");
        1
    })
}

fn called<S>(name: &'static str, service: S) -> Side
where
    S: Service<Request<Body>, Response = axum::response::Response, Future: Send>,
    S: Clone + Send + Sync + 'static,
{
    Side::job(name, move |_| {
        let mut service = service.clone();
        async move {
            for _ in 0..CALLS {
                let response = service.call(Request::new(Body::empty())).await;
                assert!(response.is_ok_and(|it| it.status() == StatusCode::OK));
            }
            CALLS
        }
    })
}
