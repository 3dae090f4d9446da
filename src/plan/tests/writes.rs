use std::collections::HashSet;

use rand::Rng;
use testkit::{Seed, cases};

use crate::cql::{Column, KeyColumn, Markers, Outline, Shape, Table, ValueType, written_tables};
use crate::plan::{Limits, Reach, Role, Write, leading_run, plan_writes};

const SET: &str = "UPDATE t SET v = 1 WHERE k = ? AND c = ?";
const APPEND: &str = "UPDATE t SET l = l + [1] WHERE k = ? AND c = ?";
const SET_BOTH: &str = "INSERT INTO t (k, c, s) VALUES (?, ?, 1)";
const SET_STATIC: &str = "UPDATE t SET s = ? WHERE k = 1";
const DELETE_RANGE: &str = "DELETE FROM t WHERE k = ? AND c > ?";
const INSERT_FRESH: &str = "INSERT INTO t (k, c, v) VALUES (?, now(), ?)";
const INCREMENT: &str = "UPDATE counts SET n = n + 1 WHERE k = ? AND c = ?";
const SET_OTHER: &str = "UPDATE other SET v = 1 WHERE k = ? AND c = ?";

/// A call of `text` on a table keyed by `(k, c)`. Its markers take `k` and then `c`.
fn write_of_class(class: u8, text: &str, k: i32, c: i32) -> Option<Write<u8>> {
    let outline = Outline::of(text);
    let name = outline.table.clone().unwrap();
    let key = |name: &str| {
        vec![KeyColumn {
            name: name.into(),
            value_type: ValueType::Integer(4),
        }]
    };
    let column = |column: &str| Column {
        is_static: column == "s",
        is_list: column == "l",
        is_counter: column == "n" && name == "counts",
        ..Column::default()
    };
    let table = Table {
        keyspace: "ks".into(),
        partition_key: key("k"),
        clustering_key: key("c"),
        columns: ["k", "c", "v", "s", "l", "n"]
            .map(|name| (name.into(), column(name)))
            .into(),
        orders_across_partitions: true,
        name,
    };
    let count = text.matches('?').count();
    let markers = Markers {
        types: vec![ValueType::Integer(4); count],
        partition_key: Vec::new(),
    };
    let values = [4, k, 4, c].map(i32::to_be_bytes);
    let shape = Shape::of(&outline, &markers, Ok(&table));
    Write::of(
        class,
        table.name.len() as u64,
        k.into(),
        &shape,
        values[..2 * count].as_flattened(),
    )
}

fn write(text: &str, k: i32, c: i32) -> Option<Write<u8>> {
    write_of_class(0, text, k, c)
}

fn requests_within(limits: Limits, reach: Reach, writes: &[Option<Write<u8>>]) -> Vec<Vec<usize>> {
    let plan = plan_writes(writes, reach, &limits);
    let mut requests = vec![Vec::new(); plan.requests.len()];
    for (write, request) in plan.request_of.into_iter().enumerate() {
        requests[request].push(write);
    }
    requests.sort();
    requests
}

fn requests(writes: &[Option<Write<u8>>]) -> Vec<Vec<usize>> {
    requests_within(Limits::default(), Reach::Replicas, writes)
}

fn sizes(requests: Vec<Vec<usize>>) -> Vec<usize> {
    requests.iter().map(Vec::len).collect()
}

#[test]
fn two_writes_share_only_if_they_cannot_touch_one_cell() {
    let pairs = [
        ((SET, 1), (SET, 2), true),
        ((SET, 1), (SET, 1), false),
        ((SET, 1), (APPEND, 1), false),
        ((SET, 1), (APPEND, 2), true),
        ((SET, 1), (SET_OTHER, 1), true),
        ((SET, 1), ("DELETE FROM t WHERE k = ? AND c = ?", 2), true),
        (
            (SET, 1),
            ("DELETE v FROM t WHERE k = ? AND c = ?", 1),
            false,
        ),
        (
            (SET, 1),
            ("UPDATE t SET v = 2 WHERE c = 1 AND k = 1", 0),
            false,
        ),
        (
            (SET, 1),
            ("UPDATE t SET v = 2 WHERE c = 2 AND k = 1", 0),
            true,
        ),
        (
            (SET, 1),
            ("UPDATE t SET v = 2 WHERE c = 3 - 2 AND k = 1", 0),
            false,
        ),
        (
            (SET, 1),
            ("UPDATE t SET v = 2 WHERE k = ? AND c IN (2, 3)", 0),
            false,
        ),
        (
            (SET, 1),
            ("UPDATE t SET v = 2 WHERE k = ? AND c = ? IF EXISTS", 2),
            false,
        ),
        ((SET, 1), (DELETE_RANGE, 5), false),
        ((SET, 1), ("DELETE FROM t WHERE k = ?", 0), false),
        ((SET_OTHER, 1), ("DELETE FROM t WHERE k = ?", 0), true),
        ((SET, 1), (SET_STATIC, 0), true),
        ((SET, 1), (SET_BOTH, 2), true),
        ((SET_BOTH, 1), (SET_BOTH, 2), false),
        ((SET_BOTH, 1), (SET_STATIC, 0), false),
        ((SET_STATIC, 0), ("DELETE s FROM t WHERE k = ?", 0), false),
        ((SET_STATIC, 0), ("DELETE FROM t WHERE k = ?", 0), false),
        ((INSERT_FRESH, 1), (INSERT_FRESH, 1), true),
        ((INSERT_FRESH, 1), (DELETE_RANGE, 1), false),
        ((INCREMENT, 1), (INCREMENT, 1), true),
        (
            (INCREMENT, 1),
            ("DELETE FROM counts WHERE k = ? AND c = ?", 1),
            false,
        ),
    ];
    for (a, b, share) in pairs {
        for pair in [[a, b], [b, a]] {
            let writes = pair.map(|(text, c)| write(text, 1, c));
            assert_eq!(requests(&writes).len() == 1, share, "{pair:?}");
            assert_eq!(fired_run(writes) == 2, share, "{pair:?}");
        }
    }
}

#[test]
fn counters_and_other_classes_keep_apart() {
    let writes = [
        write(SET, 1, 1),
        write(INCREMENT, 1, 2),
        write_of_class(1, SET, 1, 3),
        write(SET, 1, 4),
    ];
    assert_eq!(requests(&writes), [vec![0, 3], vec![1], vec![2]]);
}

#[test]
fn writes_that_are_not_safe_to_repeat_stay_within_a_partition() {
    for (text, expected) in [(SET, 1), (APPEND, 2), (INSERT_FRESH, 2), (INCREMENT, 2)] {
        let writes = [
            write(text, 1, 1),
            write(text, 1, 2),
            write(text, 2, 1),
            write(text, 2, 2),
        ];
        assert_eq!(requests(&writes).len(), expected, "{text}");
    }
}

#[test]
fn the_reach_bounds_a_batch() {
    let writes = [write(SET, 1, 1), write(SET, 1, 2), write(SET, 2, 1)];
    for (reach, expected) in [(Reach::Key, 3), (Reach::Partition, 2), (Reach::Replicas, 1)] {
        assert_eq!(
            requests_within(Limits::default(), reach, &writes).len(),
            expected
        );
    }
}

#[test]
fn a_long_partition_is_cut_evenly_and_between_tables_first() {
    let rows = |text, count| (0..count).map(move |c| write(text, 1, c));
    assert_eq!(sizes(requests(&Vec::from_iter(rows(SET, 300)))), [150, 150]);
    let two_tables: Vec<_> = rows(SET, 250).chain(rows(SET_OTHER, 10)).collect();
    assert_eq!(sizes(requests(&two_tables)), [250, 10]);
    assert_eq!(fired_run(rows(SET, 300)), 256);
}

#[test]
fn only_requests_that_may_touch_one_cell_are_contended() {
    let writes = [write(SET, 1, 1), write(SET, 1, 1), write(SET, 2, 1)];
    let plan = plan_writes(&writes, Reach::Partition, &Limits::default());
    let contended = plan
        .request_of
        .iter()
        .map(|&request| plan.requests[request].is_contended);
    assert_eq!(Vec::from_iter(contended), [true, true, false]);
}

#[test]
fn a_run_ends_at_the_first_write_that_cannot_join() {
    let queue = [
        write(SET, 1, 1),
        write(SET, 1, 2),
        write(SET, 1, 1),
        write(SET, 1, 3),
    ];
    assert_eq!(fired_run(queue), 2);
}

fn fired_run<C: PartialEq>(queue: impl IntoIterator<Item = Option<Write<C>>>) -> usize {
    let fired = |write: Option<_>| Some((Role::UnattendedWrite, write?));
    leading_run(queue.into_iter().map(fired), &Limits::default())
}

#[test]
fn a_run_overtakes_an_awaited_write_only_on_other_cells() {
    for (awaited, run) in [
        (write(SET, 1, 1), 2),
        (write(SET, 1, 3), 2),
        (write(SET, 1, 2), 1),
        (write(DELETE_RANGE, 1, 9), 1),
        (None, 1),
    ] {
        let queue = [
            (Role::UnattendedWrite, write(SET, 1, 1)),
            (Role::AwaitedWrite, awaited),
            (Role::UnattendedWrite, write(SET, 1, 2)),
        ];
        let queue = queue.into_iter().map(|(role, write)| Some((role, write?)));
        assert_eq!(leading_run(queue, &Limits::default()), run, "{awaited:?}");
    }
}

#[test]
fn random_plans_keep_to_their_limits_and_never_share_a_cell() {
    let seed = Seed::from_env();
    let mut rng = seed.rng();
    let texts = [SET, SET, SET, APPEND, SET_BOTH, DELETE_RANGE, SET_OTHER];
    for _ in 0..cases(100) {
        let limits = Limits {
            batch_statements: rng.random_range(1..20),
            batch_bytes: rng.random_range(1500..4000),
            spread_partitions: rng.random_range(1..6),
            spread_bytes: rng.random_range(100..1500),
            ..Limits::default()
        };
        let (partitions, rows) = (rng.random_range(1..20), rng.random_range(1..20));
        let calls: Vec<_> = (0..rng.random_range(1..60))
            .map(|_| {
                (
                    texts[rng.random_range(0..texts.len())],
                    rng.random_range(0..partitions),
                    rng.random_range(0..rows),
                )
            })
            .collect();
        let writes: Vec<_> = calls
            .iter()
            .map(|&(text, k, c)| write(text, k, c))
            .collect();
        let plan = plan_writes(&writes, Reach::Replicas, &limits);
        for (number, request) in plan.requests.iter().enumerate() {
            let members = calls
                .iter()
                .zip(&plan.request_of)
                .filter(|&(_, &of)| of == number);
            let members: Vec<_> = members.map(|(&call, _)| call).collect();
            let keys: HashSet<_> = members.iter().map(|&(_, k, _)| k).collect();
            let size = request.size;
            assert!(size.statements == members.len() && size.partitions >= keys.len());
            assert!(size.statements <= limits.batch_statements && size.bytes <= limits.batch_bytes);
            if keys.len() > 1 {
                assert!(
                    keys.len() <= limits.spread_partitions && size.bytes <= limits.spread_bytes
                );
                assert!(members.iter().all(|&(text, ..)| text != APPEND));
            }
            for (index, &(a, k, c)) in members.iter().enumerate() {
                for &(b, other_k, other_c) in &members[..index] {
                    let is_near = k == other_k && (a == SET_OTHER) == (b == SET_OTHER);
                    let collides =
                        c == other_c || [a, b].contains(&DELETE_RANGE) || [a, b] == [SET_BOTH; 2];
                    assert!(!(is_near && collides), "{members:?}");
                }
            }
        }
    }
}

#[test]
fn the_tables_of_a_batch_in_text_are_found() {
    let text = "begin batch insert INTO a (k) VALUES ('update x'); /* from y */ \
                UPDATE Ks . \"B\" SET \"from\" = 1 WHERE k = 1 delete v from C where k = 1 apply batch";
    let tables = [(None, "a"), (Some("ks"), "B"), (None, "c")];
    let tables = tables.map(|(keyspace, table)| (keyspace.map(String::from), table.to_owned()));
    assert_eq!(Vec::from_iter(written_tables(text)), tables);
}
