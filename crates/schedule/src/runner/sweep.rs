//! Removing what a shard no longer needs. Each thing goes before that which leads to it, so the
//! next holder of the shard can repeat what was interrupted.

use query_group::Error;
use scylla::response::PagingState;
use tokio::select;
use tokio::sync::watch;
use uuid::Uuid;

use super::run::Run;
use crate::store::{Index, Mark, Paged, ParkedEntry, Position, Shard, is_change};
use crate::time::Millis;

/// Parked entries are reviewed when they are as old as the retention, but within these numbers of
/// buckets: sooner would rewrite them all the time, and later would lengthen every listing.
const REVIEW_AFTER_BUCKETS: (u32, u32) = (4, 256);

/// Removes the buckets of `index` from `bucket` on, as they become old enough.
pub(super) async fn sweep(
    run: &Run,
    index: Index,
    shard: Shard,
    mut bucket: Millis,
    mut done: watch::Receiver<Position>,
) {
    let (store, width) = (&*run.store, run.store.layout.bucket);
    // Where parked entries were last carried to.
    let mut target = bucket;
    let (retention, (soonest, latest)) = (run.settings.retention, REVIEW_AFTER_BUCKETS);
    loop {
        // Behind the checkpoint, nothing is still on its way to being delivered or parked.
        let (finished, now) = (done.borrow_and_update().next_time(), run.clock.now());
        let end = store.layout.bucket_of(match index {
            Index::Time => finished.min(now - retention),
            Index::Parked => finished.min(now) - retention.clamp(soonest * width, latest * width),
        });
        if bucket >= end {
            select! {
                Ok(()) = done.changed() => {}
                () = run.clock.tick(run.settings.poll) => {}
            }
            continue;
        }
        let skip = || store.skip_empty(index, shard, bucket..end);
        let mut next = run.persist(skip).await;
        if next == bucket {
            match index {
                Index::Time => remove_delivered(run, shard, bucket).await,
                Index::Parked => carry_parked_forward(run, shard, bucket, &mut target).await,
            }
            run.persist(|| store.delete_bucket(index, shard, bucket))
                .await;
            next = bucket + width;
        }
        bucket = next;
        let mark = || store.advance(shard, Mark::Swept(index, bucket));
        run.persist(mark).await;
    }
}

async fn remove_delivered(run: &Run, shard: Shard, bucket: Millis) {
    let store = &*run.store;
    let Some(settled) = run.persist(|| store.settled(shard, bucket)).await else {
        return;
    };
    // After downtime, a bucket is delivered long after its time.
    while run.clock.now() < settled + run.settings.retention {
        run.clock.tick(run.settings.poll).await;
    }
    let mut rest = Some(PagingState::start());
    while let Some(receipts) = turn(run, &mut rest, |at| store.receipts(shard, bucket, at)).await {
        for receipt in receipts {
            // Stamped as the delivered version was, the delete spares an id that was added again.
            let tasks = &receipt.tasks;
            run.persist_each(tasks, |(version, id, at)| {
                remove_task(run, id, *version, *at)
            })
            .await;
            run.persist_each(&receipt.detours, |ended| store.delete_detour(*ended))
                .await;
            run.counters.removed.add(tasks.len());
        }
    }
}

async fn remove_task(run: &Run, id: &str, version: Uuid, written: i64) -> Result<(), Error> {
    // Another change with the same timestamp may have won.
    if is_change(written) && run.store.current_task(id, version).await?.is_none() {
        return Ok(());
    }
    run.store.delete_task(id, written).await
}

/// Removes each part but the first as it goes, so that an interruption has at most one carried twice.
async fn carry_parked_forward(run: &Run, shard: Shard, bucket: Millis, target: &mut Millis) {
    let store = &*run.store;
    let mut part = run.persist(|| store.part_with_room(shard, bucket)).await;
    while part > bucket {
        carry_part(run, shard, part, target).await;
        run.persist(|| store.delete_bucket(Index::Parked, shard, part))
            .await;
        part = part - Millis::TICK;
    }
    carry_part(run, shard, bucket, target).await;
}

async fn carry_part(run: &Run, shard: Shard, part: Millis, target: &mut Millis) {
    let store = &*run.store;
    let mut rest = Some(PagingState::start());
    while let Some(entries) = turn(run, &mut rest, |at| store.parked(shard, part, at)).await {
        let from = store.layout.bucket_of(run.clock.now()).max(*target);
        *target = run.persist(|| store.part_with_room(shard, from)).await;
        run.persist_each(&entries, |entry| review(run, entry, *target))
            .await;
    }
}

async fn review(run: &Run, entry: &ParkedEntry, target: Millis) -> Result<(), Error> {
    match run.store.standing(&entry.id, entry.occurrence).await? {
        None => run.store.delete_detour(entry.occurrence).await,
        Some((_, Some(detour))) if detour.step <= entry.step => {
            run.store.write_parked(entry, target).await
        }
        Some(_) => Ok(()),
    }
}

/// The next page of a bucket, if there is any `rest`.
async fn turn<T, F>(
    run: &Run,
    rest: &mut Option<PagingState>,
    read: impl Fn(PagingState) -> F,
) -> Option<Vec<T>>
where
    F: Future<Output = Result<Paged<T>, Error>>,
{
    let from = rest.take()?;
    let page;
    (page, *rest) = run.persist(|| read(from.clone())).await;
    Some(page)
}
