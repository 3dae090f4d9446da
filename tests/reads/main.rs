//! The client's reads, against the plain driver on a real server.

mod cache;
mod calls;
mod failures;
mod fixture;
mod flushes;
#[path = "../common/reads/mod.rs"]
mod generated;
mod keys;
mod manual;
mod private;
mod rows;
mod schema;
mod settings;
mod shapes;
mod spans;
mod traps;

#[tokio::test]
async fn generated_reads_equal_the_plain_drivers() {
    generated::reads_equal_the_plain_drivers(
        &testkit::Keyspace::new(&[]).await,
        &[scylla::statement::Consistency::LocalQuorum],
        100,
    )
    .await;
}
