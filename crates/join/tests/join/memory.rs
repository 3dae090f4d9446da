//! Peak memory depends on the size of a page, not on that of a table or a partition.

use futures::TryStreamExt;
use query_group::Client;
use query_group_join::{Join, Table};
use testkit::Keyspace;
use tokio::runtime::Builder;

use crate::{ORDERS, load_orders, orders, whole_ring};

#[test]
fn memory_is_flat_at_ten_times_the_orders_and_ten_times_the_partition() {
    // Allocations are counted for one thread, so the runtime has no other.
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    for (shape, sizes) in [
        ("many orders", [(1000, 5), (10_000, 5)]),
        ("one partition", [(1, 5000), (1, 50_000)]),
    ] {
        let keyspace = runtime.block_on(Keyspace::new(&ORDERS));
        let db = runtime.block_on(async { Client::new(keyspace.session().await) });
        let swapped = Join::inner(
            Table::new("details", ["line"]),
            Table::new("orders", ["id"]),
        );
        let [join, swapped] = [orders(), swapped]
            .map(|join| whole_ring(runtime.block_on(join.page_size(250).prepare(&db)).unwrap()));

        let [small, large] = sizes.map(|(ids, lines)| {
            let pairs = runtime
                .block_on(load_orders(db.session(), 0..ids, 0..lines))
                .len();
            let [fold, swapped] = [&join, &swapped].map(|join| {
                let count = join.fold(|| 0, |count, _| *count += 1, |total, count| *total += count);
                allocation_counter::measure(|| assert_eq!(runtime.block_on(count).unwrap(), pairs))
            });
            let stream = allocation_counter::measure(|| {
                let count = join.pairs().try_fold(0, async |count, _| Ok(count + 1));
                assert_eq!(runtime.block_on(count).unwrap(), pairs);
            });
            [fold, swapped, stream].map(|counted| counted.bytes_max)
        });
        let ways = ["fold", "fold with the tables swapped", "stream"];
        for ((way, small), large) in ways.into_iter().zip(small).zip(large) {
            println!("{shape}, {way}: a peak of {small} bytes, and {large} at ten times the data");
            // Whether a page fetched ahead arrives before the last is let go is a matter of timing.
            assert!(large < small * 3 / 2);
        }
    }
}
