//! Hand-written requests of several sizes against each other, from which the client's sizes are chosen.

use testkit::Server;
use testkit::bench::{Bench, Contest, LONE, Row, Side};

use crate::data::Table;
use crate::keys::{Keys, WIDTH};
use crate::reader::HandFused;
use crate::reads::{PARTITION, ROW, ROWS_IN, partitions_in};
use crate::writes::{INSERT, ROWS, Writer, row_of};

const CALLERS: usize = 4;
const READ_SIZES: [usize; 4] = [25, 50, 200, 400];

/// On three nodes, every table has three replicas.
pub(crate) async fn run(bench: &Bench) {
    let replicas = async || Server::shared().await.addresses().len().min(3);
    let copy = async || match replicas().await {
        3 => Table::replicated,
        _ => |table| table,
    };
    if let Some(row) = bench.row("sizes/partitions", None) {
        let (reader, keys) = (
            PARTITION.on(copy().await).open().await,
            Keys::Scattered(400),
        );
        let side = |size| reader.by_hand(CALLERS, keys, partitions_in(size));
        compare(row, 100, &READ_SIZES, side).await;
    }
    if let Some(row) = bench.row("sizes/lone", None) {
        let (reader, keys) = (PARTITION.on(copy().await).open().await, Keys::Scattered(64));
        let side = |size| reader.by_hand(LONE, keys, partitions_in(size));
        compare(row, 16, &[8, 32, 64], side).await;
    }
    let within = |count| Keys::Within { run: WIDTH, count };
    if let Some(row) = bench.row("sizes/rows", None) {
        let reader = ROW.on(copy().await).open().await;
        let side = |keys| reader.by_hand(CALLERS, within(400), HandFused { keys, ..ROWS_IN });
        compare(row, 100, &READ_SIZES, side).await;
    }
    if let Some(row) = bench.row("sizes/batches", None) {
        let (_keyspace, writer) =
            Writer::open(replicas().await, ROWS, INSERT, row_of::<WIDTH>).await;
        let side = async |size| writer.by_hand(within(512), size);
        compare(row, 256, &[32, 64, 128, 512], side).await;
    }
}

async fn compare(
    mut row: Row<'_>,
    reference: usize,
    others: &[usize],
    side: impl AsyncFn(usize) -> Side,
) {
    for &size in others {
        let contest = Contest::new(side(size).await, [side(reference).await]);
        row.variant(contest.label(format!("{size} against {reference}")))
            .await;
    }
    row.finish();
}
