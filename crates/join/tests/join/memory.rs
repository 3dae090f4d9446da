//! Peak memory depends on the size of a page, not on that of a table or a partition.

use futures::TryStreamExt;
use query_group::Client;
use testkit::Keyspace;
use tokio::runtime::{Builder, Runtime};

use crate::{ORDERS, OrderJoin, load_orders, orders, whole_ring};

/// The most bytes held at once by a fold and by a stream. The runtime has one thread, so all count.
fn peaks(runtime: &Runtime, join: &OrderJoin, pairs: usize) -> [u64; 2] {
    let folded = allocation_counter::measure(|| {
        let count = join.fold(|| 0, |count, _| *count += 1, |total, count| *total += count);
        assert_eq!(runtime.block_on(count).unwrap(), pairs);
    });
    let streamed = allocation_counter::measure(|| {
        let count = join.pairs().try_fold(0, async |count, _| Ok(count + 1));
        assert_eq!(runtime.block_on(count).unwrap(), pairs);
    });
    [folded.bytes_max, streamed.bytes_max]
}

#[test]
fn memory_is_flat_at_ten_times_the_orders_and_ten_times_the_partition() {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    for (shape, small, large) in [
        ("orders", (1000, 5), (10_000, 5)),
        ("one partition", (1, 5000), (1, 50_000)),
    ] {
        let keyspace = runtime.block_on(Keyspace::new(&ORDERS));
        let db = runtime.block_on(async { Client::new(keyspace.session().await) });
        let join = whole_ring(
            runtime
                .block_on(orders().page_size(250).prepare(&db))
                .unwrap(),
        );
        let [small, large] = [small, large].map(|(ids, lines)| {
            let pairs = runtime
                .block_on(load_orders(db.session(), 0..ids, 0..lines))
                .len();
            peaks(&runtime, &join, pairs)
        });
        println!(
            "{shape}: peak bytes of [fold, stream] are {small:?}, and {large:?} at ten times the data"
        );
        // Whether a page fetched ahead arrives before the last is let go is a matter of timing.
        assert!(
            (0..2).all(|way| large[way] < small[way] * 3 / 2),
            "{shape}: {small:?} to {large:?}"
        );
    }
}
