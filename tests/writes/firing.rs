//! What `fire` and `try_fire` accept, and when they return.

use futures::FutureExt;
use query_group::{BoundValues, Client, ErrorKind, Outcome, grouped};
use scylla::statement::prepared::PreparedStatement;
use testkit::Kind::UnloggedBatch;

use crate::bed::{Bed, GET, SET, singles, until};

#[tokio::test]
async fn fire_returns_at_once_in_a_group_or_outside() {
    let bed = Bed::new(&[SET]).await;
    let prepared = bed.prepare(SET).await;
    let at_once = |c| {
        bed.db
            .fire(SET, (1, bed.k, c))
            .now_or_never()
            .unwrap()
            .unwrap();
        bed.db
            .fire(&prepared, (1, bed.k, c + 1))
            .now_or_never()
            .unwrap()
            .unwrap();
    };
    at_once(0);
    grouped(async { at_once(2) }).await;
    bed.db.wait_fired().await.unwrap();
    assert_eq!(bed.sent(), [(UnloggedBatch, 4)]);
    assert_eq!(bed.stored::<(i32,)>("a").await, [(1,); 4]);
    let stats = bed.db.stats();
    assert_eq!(
        (
            stats.fired_queued,
            stats.fired_stored,
            stats.fired_pending,
            stats.flushes
        ),
        (4, 4, 0, 0)
    );
}

#[tokio::test]
async fn a_lone_fired_write_goes_bare_with_nobody_waiting() {
    let bed = Bed::new(&[]).await;
    bed.fire_set(1, 7).await;
    until(|| bed.db.stats().fired_stored == 1).await;
    assert_eq!(bed.sent(), singles(1));
    assert_eq!(bed.stored::<(i32,)>("a").await, [(7,)]);
}

#[tokio::test]
async fn what_cannot_be_fired_is_refused_at_the_call() {
    let bed = Bed::new(&[]).await;
    let (db, k) = (&bed.db, bed.k);
    let conditional = "update t set a = 1 where k = ? and c = ?\n  iF exists";
    let batch = "BEGIN BATCH DELETE FROM t WHERE k = ? AND c = ? APPLY BATCH";
    let one_value = BoundValues::from_bytes(&[0, 0, 0, 4, 0, 0, 0, 1]).unwrap();
    let refusals = [
        (db.fire("UPDAT t SET a = 1", ()).await, ErrorKind::Driver),
        (
            db.fire("DELETE FROM missing WHERE k = ?", (k,)).await,
            ErrorKind::Driver,
        ),
        (db.fire(SET, ("text", k, 1)).await, ErrorKind::BadValues),
        (db.fire(SET, (1, k)).await, ErrorKind::BadValues),
        (db.fire(SET, &one_value).await, ErrorKind::BadValues),
        (db.fire(GET, (k, 1)).await, ErrorKind::NotFireable),
        (db.fire(conditional, (k, 1)).await, ErrorKind::NotFireable),
        (db.fire(batch, (k, 1)).await, ErrorKind::NotFireable),
        (db.fire("TRUNCATE events", ()).await, ErrorKind::NotFireable),
        (
            db.try_fire(&bed.prepare(SET).await, (1, k)),
            ErrorKind::BadValues,
        ),
        (
            db.try_fire(&bed.prepare(GET).await, (k, 1)),
            ErrorKind::NotFireable,
        ),
        (
            db.try_fire(&bed.prepare(conditional).await, (k, 1)),
            ErrorKind::NotFireable,
        ),
    ];
    for (result, kind) in refusals {
        let error = result.unwrap_err();
        assert_eq!(
            (error.kind(), error.outcome()),
            (kind, Outcome::NotApplied),
            "{error}"
        );
    }
    db.wait_fired().await.unwrap();
    assert_eq!(
        (bed.sent(), bed.outcomes(), db.stats().fired_queued),
        (vec![], vec![], 0)
    );
}

#[tokio::test]
async fn the_word_if_in_a_value_or_a_comment_is_no_condition() {
    let bed = Bed::new(&[]).await;
    let text = "UPDATE t SET v = 'if' WHERE k = ? AND c = 1 /* IF EXISTS */";
    bed.db.fire(text, (bed.k,)).await.unwrap();
    bed.db.wait_fired().await.unwrap();
    assert_eq!(bed.stored::<(String,)>("v").await, [("if".into(),)]);
}

#[tokio::test]
async fn try_fire_works_in_drop_even_off_the_runtime() {
    struct Visit(Client, PreparedStatement, i32, i32);

    impl Drop for Visit {
        fn drop(&mut self) {
            self.0.try_fire(&self.1, (1, self.2, self.3)).unwrap();
        }
    }

    let bed = Bed::new(&[]).await;
    let prepared = bed.prepare(SET).await;
    let [first, second] = [1, 2].map(|c| Visit(bed.db.clone(), prepared.clone(), bed.k, c));
    std::thread::spawn(move || drop(first)).join().unwrap();
    drop(second);
    bed.db.wait_fired().await.unwrap();
    assert_eq!(bed.sent(), [(UnloggedBatch, 2)]);
    assert_eq!(bed.stored::<(i32,)>("c").await, [(1,), (2,)]);
}
