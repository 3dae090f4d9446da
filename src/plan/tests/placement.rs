//! Which keys share a request on Cassandra, and on ScyllaDB's shards and tablets.

use std::collections::HashMap;

use crate::cql::{Column, KeyColumn, Markers, Outline, Shape, Sharing, Table, ValueType};
use crate::plan::{Cluster, Fusing, Limits, NodeId, Reach, Read, Write, plan_reads, plan_writes};

const CASSANDRA: Cluster = Cluster {
    is_sharded: false,
    across_partitions: None,
};
const SCYLLA: Cluster = Cluster {
    is_sharded: true,
    across_partitions: None,
};
const SCYLLA_ACROSS: Cluster = Cluster {
    across_partitions: Some(true),
    ..SCYLLA
};

/// A partition key, a clustering key, and the partition's nodes and shards.
type Row = (i32, i32, &'static [(NodeId, u32)]);

const ROWS: &[Row] = &[
    (1, 0, &[(10, 0), (20, 3)]),
    (1, 1, &[(10, 0), (20, 3)]),
    // The same shards, listed the other way round.
    (2, 0, &[(20, 3), (10, 0)]),
    (2, 1, &[(20, 3), (10, 0)]),
    // Another shard of one of those nodes.
    (3, 0, &[(10, 0), (20, 4)]),
    (3, 1, &[(10, 0), (20, 4)]),
];

/// The shape of a statement on `t (k int, c int, PRIMARY KEY (k, c))` that binds `k` and `c`.
fn shape(text: &str) -> Shape {
    let key = |name: &str| KeyColumn {
        name: name.into(),
        value_type: ValueType::Integer(4),
    };
    let table = Table {
        keyspace: "ks".into(),
        name: "t".into(),
        partition_key: vec![key("k")],
        clustering_key: vec![key("c")],
        columns: ["k", "c"]
            .map(|name| (name.into(), Column::default()))
            .into(),
        orders_across_partitions: false,
    };
    let markers = Markers {
        types: vec![ValueType::Integer(4); 2],
        partition_key: vec![0],
    };
    Shape::of(&Outline::of(text), &markers, Ok(&table))
}

/// The partition key of each row in each request, which must be the same for reads and writes.
fn requests(cluster: Cluster, rows: &[Row]) -> Vec<Vec<i32>> {
    let select = shape("SELECT c FROM t WHERE k = ? AND c = ?");
    let insert = shape("INSERT INTO t (k, c) VALUES (?, ?)");
    let Sharing::Fused(fused) = &select.sharing else {
        panic!("it fuses")
    };
    let mut places = HashMap::<_, Vec<_>>::new();
    for &(k, c, replicas) in rows {
        let values = [4, k, 4, c].map(i32::to_be_bytes).concat();
        places
            .entry(cluster.place(replicas.iter().copied()))
            .or_default()
            .push((k, values));
    }

    let (mut by_reads, mut by_writes) = (Vec::new(), Vec::new());
    for (place, rows) in places {
        let keys = |request_of: Vec<usize>| {
            let mut requests = HashMap::<_, Vec<_>>::new();
            for (request, (k, _)) in request_of.into_iter().zip(&rows) {
                requests.entry(request).or_default().push(*k);
            }
            requests.into_values()
        };
        let fusing = Fusing {
            shape: fused,
            prepared: &vec![true; fused.forms.len()],
            reach: place.reach,
            limits: Limits::default(),
            page_size: 5_000,
            is_idle: false,
        };
        let reads = rows.iter().map(|(_, values)| Read {
            values,
            may_fuse: true,
        });
        by_reads.extend(keys(
            plan_reads(&Vec::from_iter(reads), Some(&fusing)).request_of,
        ));
        let writes = rows
            .iter()
            .map(|(k, values)| Write::of((), 0, (*k).into(), &insert, values));
        by_writes.extend(keys(
            plan_writes(&Vec::from_iter(writes), place.reach, &fusing.limits).request_of,
        ));
    }
    by_reads.sort();
    by_writes.sort();
    assert_eq!(by_reads, by_writes);
    by_reads
}

#[test]
fn on_cassandra_partitions_with_the_same_replicas_share_a_request() {
    let rows: &[Row] = &[
        (1, 0, &[(10, 0), (20, 0)]),
        (2, 0, &[(20, 0), (10, 0)]),
        (3, 0, &[(10, 0), (30, 0)]),
    ];
    assert_eq!(requests(CASSANDRA, rows), [vec![1, 2], vec![3]]);
    let apart = Cluster {
        across_partitions: Some(false),
        ..CASSANDRA
    };
    assert_eq!(requests(apart, rows), [[1], [2], [3]]);
}

#[test]
fn on_scylla_only_rows_of_one_partition_do_by_default() {
    assert_eq!(requests(SCYLLA, ROWS), [[1, 1], [2, 2], [3, 3]]);
}

#[test]
fn on_scylla_partitions_must_share_every_shard_too() {
    assert_eq!(
        requests(SCYLLA_ACROSS, ROWS),
        [vec![1, 1, 2, 2], vec![3, 3]]
    );
}

#[test]
fn keys_go_singly_while_their_tablet_is_unknown() {
    let rows: &[Row] = &[(1, 0, &[]), (1, 1, &[]), (2, 0, &[]), ROWS[4], ROWS[5]];
    for cluster in [SCYLLA, SCYLLA_ACROSS] {
        assert_eq!(
            requests(cluster, rows),
            [vec![1], vec![1], vec![2], vec![3, 3]]
        );
    }
}

#[test]
fn keys_without_a_token_never_cross_shards() {
    let reaches = [CASSANDRA, SCYLLA, SCYLLA_ACROSS].map(|cluster| cluster.place_anywhere().reach);
    assert_eq!(
        reaches,
        [Reach::Replicas, Reach::Partition, Reach::Partition]
    );
}
