//! The client's reads, against the plain driver on a real server.

#[path = "../common/reads/mod.rs"]
mod generated;

#[tokio::test]
async fn generated_reads_equal_the_plain_drivers() {
    generated::reads_equal_the_plain_drivers(&testkit::Keyspace::new(&[]).await, 100).await;
}
