//! Which reads share a request.

use std::collections::HashSet;

use rand::Rng;
use testkit::{Seed, cases};

use crate::cql::tests::read_shape;
use crate::cql::{ReadShape, cells};
use crate::plan::{Cluster, Fusing, Limits, Reach, Read, plan_reads};

const POINT: &str = "SELECT v FROM t WHERE a = ? AND b = ? AND c = ? AND d = ?";
// Its forms.
const BY_A: Option<usize> = Some(0);
const BY_B: Option<usize> = Some(1);
const BY_ROW: Option<usize> = Some(2);
const BY_ALL: Option<usize> = Some(3);
/// Stands for a null value.
const NULL: i32 = i32::MIN;

fn busy(shape: &ReadShape) -> Fusing<'_> {
    Fusing {
        shape,
        prepared: &[true; 4][..shape.forms.len()],
        reach: Reach::Replicas,
        limits: Limits::default(),
        page_size: 5000,
        is_idle: false,
    }
}

fn values<const N: usize>(call: &[i32; N]) -> Vec<u8> {
    let cell = |&value: &i32| match value {
        NULL => cells::NULL.to_vec(),
        _ => [4i32.to_be_bytes(), value.to_be_bytes()].concat(),
    };
    call.iter().flat_map(cell).collect()
}

/// Each request's form and calls, in the order of their first calls.
fn plan<const N: usize>(
    fusing: Option<&Fusing>,
    calls: &[[i32; N]],
) -> Vec<(Option<usize>, Vec<usize>)> {
    let values: Vec<_> = calls.iter().map(values).collect();
    let reads: Vec<_> = values
        .iter()
        .map(|values| Read {
            values,
            may_fuse: true,
        })
        .collect();
    let plan = plan_reads(&reads, fusing);
    let mut requests: Vec<_> = plan
        .requests
        .iter()
        .map(|&form| (form, Vec::new()))
        .collect();
    for (call, request) in plan.request_of.into_iter().enumerate() {
        requests[request].1.push(call);
    }
    requests.sort_by_key(|(_, calls)| calls[0]);
    requests
}

fn sizes<const N: usize>(fusing: &Fusing, calls: impl Iterator<Item = [i32; N]>) -> Vec<usize> {
    plan(Some(fusing), &calls.collect::<Vec<_>>())
        .iter()
        .map(|(_, calls)| calls.len())
        .collect()
}

#[test]
fn identical_reads_merge_with_or_without_a_shape() {
    assert_eq!(
        plan(None, &[[1], [2], [1]]),
        [(None, vec![0, 2]), (None, vec![1])]
    );
    assert_eq!(
        plan(Some(&busy(&read_shape(POINT))), &[[1; 4]; 3]),
        [(None, vec![0, 1, 2])]
    );
}

#[test]
fn the_form_is_the_one_for_the_columns_that_differ() {
    let shape = read_shape(POINT);
    for (other, form) in [
        ([1, 0, 0, 0], BY_A),
        ([0, 1, 0, 0], BY_B),
        ([0, 0, 1, 0], BY_ROW),
        ([0, 0, 1, 1], BY_ROW),
    ] {
        assert_eq!(
            plan(Some(&busy(&shape)), &[[0; 4], other]),
            [(form, vec![0, 1])]
        );
    }
}

#[test]
fn a_whole_grid_is_one_read_and_without_its_form_the_fewest_lines() {
    let shape = read_shape(POINT);
    let grid: Vec<_> = (0..6).map(|n| [n % 3, 0, n / 3, 0]).collect();
    assert_eq!(
        plan(Some(&busy(&shape)), &grid),
        [(BY_ALL, Vec::from_iter(0..6))]
    );
    let lines = Fusing {
        prepared: &[true, true, true, false],
        ..busy(&shape)
    };
    assert_eq!(
        plan(Some(&lines), &grid),
        [(BY_A, vec![0, 1, 2]), (BY_A, vec![3, 4, 5])]
    );
}

#[test]
fn reads_fuse_no_further_than_their_reach() {
    let (shape, calls) = (
        read_shape(POINT),
        [[0, 0, 0, 0], [0, 0, 1, 0], [1, 0, 0, 0], [1, 0, 1, 0]],
    );
    let within = |reach| {
        plan(
            Some(&Fusing {
                reach,
                ..busy(&shape)
            }),
            &calls,
        )
    };
    assert_eq!(
        within(Reach::Partition),
        [(BY_ROW, vec![0, 1]), (BY_ROW, vec![2, 3])]
    );
    assert_eq!(
        within(Reach::Key),
        [0, 1, 2, 3].map(|call| (None, vec![call]))
    );
}

#[test]
fn other_values_keep_reads_apart_and_a_bad_one_goes_alone() {
    let shape = read_shape("SELECT v FROM t WHERE a = ? AND b = 0 AND c > ? LIMIT ?");
    let calls = [
        [1, 5, 1],
        [2, 6, 1],
        [3, 5, 1],
        [4, 5, 2],
        [NULL, 5, 1],
        [5, 5, 0],
        [6, 5, 0],
    ];
    let mut expected = vec![(BY_A, vec![0, 2])];
    expected.extend([1, 3, 4, 5, 6].map(|call| (None, vec![call])));
    assert_eq!(plan(Some(&busy(&shape)), &calls), expected);
}

#[test]
fn a_read_that_a_fused_one_failed_is_not_fused_again() {
    let (shape, values) = (
        read_shape(POINT),
        [0, 1, 2, 0].map(|a| values(&[a, 0, 0, 0])),
    );
    let reads = [0, 1, 2, 3].map(|call| Read {
        values: &values[call],
        may_fuse: call != 3,
    });
    let plan = plan_reads(&reads, Some(&busy(&shape)));
    assert_eq!(
        plan.request_of
            .iter()
            .map(|&request| plan.requests[request])
            .collect::<Vec<_>>(),
        [None, BY_A, BY_A, None]
    );
}

#[test]
fn requests_are_even_and_within_the_limits_on_keys_and_rows() {
    let (point, partitions) = (read_shape(POINT), || (0..201).map(|a| [a, 0, 0, 0]));
    assert_eq!(sizes(&busy(&point), partitions()), [67; 3]);
    assert_eq!(
        sizes(
            &Fusing {
                page_size: 41,
                ..busy(&point)
            },
            partitions()
        ),
        [41, 41, 41, 41, 37]
    );
    let latest = read_shape("SELECT v FROM t WHERE a = ? AND b = 0 LIMIT ?");
    assert_eq!(sizes(&busy(&latest), (0..100).map(|a| [a, 200])), [25; 4]);
    // A limit that is seldom reached sets aside no more than none does.
    assert_eq!(sizes(&busy(&latest), (0..100).map(|a| [a, 10_000])), [100]);
}

#[test]
fn scylla_is_sent_no_list_of_more_than_a_hundred() {
    let shape = read_shape(POINT);
    let sizes_on = |is_sharded| {
        let limits = Limits::default().on(Cluster {
            is_sharded,
            across_partitions: None,
        });
        sizes(
            &Fusing {
                limits,
                ..busy(&shape)
            },
            (0..500).map(|c| [0, 0, c, 0]),
        )
    };
    assert_eq!(sizes_on(false), [250; 2]);
    assert_eq!(sizes_on(true), [100; 5]);
}

#[test]
fn an_idle_client_spreads_partitions_but_not_rows() {
    let shape = read_shape(POINT);
    let idle = Fusing {
        is_idle: true,
        ..busy(&shape)
    };
    assert_eq!(sizes(&idle, (0..16).map(|a| [a, 0, 0, 0])), [16]);
    assert_eq!(sizes(&idle, (0..64).map(|a| [a, 0, 0, 0])), [16; 4]);
    assert_eq!(sizes(&idle, (0..64).map(|c| [0, 0, c, 0])), [64]);
}

#[test]
fn every_request_reads_exactly_the_keys_of_its_calls() {
    let (shape, seed) = (read_shape(POINT), Seed::from_env());
    let (rng, mut grids) = (&mut seed.rng(), 0);
    for _ in 0..cases(150) {
        let spans = [(); 4].map(|()| [1, 2, 3, 30][rng.random_range(0..4)]);
        let calls: Vec<_> = (0..rng.random_range(1..400))
            .map(|_| spans.map(|span| rng.random_range(0..span)))
            .collect();
        let prepared = [(); 4].map(|()| rng.random_bool(0.85));
        let limits = Limits {
            read_partitions: rng.random_range(1..40),
            read_clusterings: rng.random_range(1..40),
            ..Limits::default()
        };
        let fusing = Fusing {
            prepared: &prepared,
            limits,
            page_size: rng.random_range(1..400),
            is_idle: rng.random(),
            ..busy(&shape)
        };
        let mut keys_read = 0;
        for (form, members) in plan(Some(&fusing), &calls) {
            let distinct = |columns: std::ops::Range<usize>| {
                members
                    .iter()
                    .map(|&call| &calls[call][columns.clone()])
                    .collect::<HashSet<_>>()
                    .len()
            };
            let (sides, keys) = ([0..1, 1..2, 2..4].map(distinct), distinct(0..4));
            let listed = form.map_or(&[][..], |form| &shape.forms[form].axes);
            assert_eq!(
                listed.iter().map(|&axis| sides[axis]).product::<usize>(),
                keys
            );
            assert_eq!(sides.iter().product::<usize>(), keys);
            assert!(form.is_none_or(|form| prepared[form] && keys > 1));
            assert!(
                sides[0] * sides[1] <= limits.read_partitions
                    && sides[2] <= limits.read_clusterings
            );
            assert!(keys <= fusing.page_size.min(256));
            keys_read += keys;
            grids += usize::from(form == BY_ALL);
        }
        assert_eq!(keys_read, calls.iter().collect::<HashSet<_>>().len());
    }
    assert!(grids > 20, "{grids}");
}
