use axum::body::Body;
use axum::http::Request;
use axum::{Router, routing::get};
use http_body_util::BodyExt;
use query_group::GroupLayer;
use tower_service::Service;

use crate::echo::{ask, instant, sent};

#[tokio::test(start_paused = true)]
async fn each_request_is_a_group() {
    let db = instant();
    let theirs = db.clone();
    let handler =
        move || async move { format!("{:?}", tokio::join!(ask(&theirs, 1), ask(&theirs, 2))) };
    let mut app: Router = Router::new().route("/", get(handler)).layer(GroupLayer);
    for _ in 0..2 {
        let response = app.call(Request::new(Body::empty())).await.unwrap();
        assert_eq!(
            response.into_body().collect().await.unwrap().to_bytes(),
            "(1, 2)"
        );
    }
    assert_eq!(sent(&db), [[1, 2], [1, 2]]);
}
