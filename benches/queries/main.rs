//! Groups, reads and writes on a real server, against the plain driver. See `docs/benchmarks.md`.

mod data;
mod fire;
mod groups;
mod keys;
mod load;
mod memory;
mod reader;
mod reads;
mod shapes;
mod sizes;
mod uneven;
mod writes;

use testkit::bench::Bench;

#[tokio::main]
async fn main() {
    if memory::run_as_child().await {
        return;
    }
    let bench = Bench::from_args();
    // Reads come first: the writes make work for the server that outlasts their rows.
    groups::run(&bench).await;
    reads::run(&bench).await;
    shapes::run(&bench).await;
    load::run(&bench).await;
    memory::run(&bench).await;
    sizes::run(&bench).await;
    writes::run(&bench).await;
    fire::run(&bench).await;
}
