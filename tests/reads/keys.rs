//! Keys of every type, and keys that an `IN` would treat differently.

use query_group::Reason;
use scylla::deserialize::row::ColumnIterator;
use scylla::value::{CqlDecimal, CqlVarint};

use crate::fixture::{NAME_OF, Rig, TYPES, each};
use crate::generated::answer::Cell;

fn bytes(bytes: &[u8]) -> Cell {
    Cell::Bytes(bytes.to_vec())
}

/// A read of `typed` that binds only the column of this type, and the two values stored there.
async fn read_by(rig: &Rig, cql_type: &str) -> (String, Vec<Cell>) {
    let varying = TYPES
        .iter()
        .position(|(name, _)| *name == cql_type)
        .unwrap();
    let relation = |at: usize| {
        format!(
            "t{at} = {}",
            if at == varying { "?" } else { TYPES[at].1[0] }
        )
    };
    let relations: Vec<_> = (0..TYPES.len()).map(relation).collect();
    let stored = rig
        .plain
        .query_unpaged(format!("SELECT t{varying} FROM typed"), ())
        .await
        .unwrap();
    let mut values = Vec::new();
    for row in stored
        .into_rows_result()
        .unwrap()
        .rows::<ColumnIterator>()
        .unwrap()
    {
        let value = bytes(
            row.unwrap()
                .next()
                .unwrap()
                .unwrap()
                .slice
                .unwrap()
                .as_slice(),
        );
        if !values.contains(&value) {
            values.push(value);
        }
    }
    (
        format!("SELECT * FROM typed WHERE {}", relations.join(" AND ")),
        values,
    )
}

#[tokio::test]
async fn keys_of_every_type_with_one_encoding_fuse() {
    let rig = Rig::new().await;
    for (cql_type, _) in TYPES.iter() {
        let (text, values) = read_by(&rig, cql_type).await;
        assert_eq!(
            rig.fuses(&text, each(values), "IN ?").await.rows(),
            [1, 1],
            "{cql_type}"
        );
    }
}

#[tokio::test]
async fn values_that_a_list_would_encode_again_go_alone() {
    let rig = Rig::new().await;
    let mapped_address = [&[0; 10][..], &[0xff, 0xff, 127, 0, 0, 1]].concat();
    let odd: [(&str, &[u8]); 10] = [
        ("int", &[]),
        ("varint", &[]),
        ("varint", &[0, 0, 128]),
        ("boolean", &[2]),
        ("inet", &mapped_address),
        ("float", &f32::NAN.to_be_bytes()),
        ("double", &(-0f64).to_be_bytes()),
        ("tuple<int, text>", &[0, 0, 0, 4, 0, 0, 0, 1]),
        (
            "frozen<pair>",
            &[0, 0, 0, 4, 0, 0, 0, 1, 0xff, 0xff, 0xff, 0xff],
        ),
        ("text", &[]),
    ];
    for (cql_type, odd) in odd {
        let (text, mut values) = read_by(&rig, cql_type).await;
        values.push(bytes(odd));
        let run = rig.run(text, each(values)).await;
        assert_eq!(
            (run.rows(), run.fused_and_single()),
            (vec![1, 1, 0], (1, 1)),
            "{cql_type}"
        );
    }
}

#[tokio::test]
async fn a_null_unset_or_short_key_fails_its_caller_alone() {
    let int = |n: i32| bytes(&n.to_be_bytes());
    let keys = [
        int(1),
        Cell::Null,
        Cell::Unset,
        bytes(&[]),
        bytes(&[1]),
        int(2),
    ];
    let run = Rig::new().await.run(NAME_OF, each(keys)).await;
    assert_eq!(
        (run.failed(), run.fused_and_single()),
        (vec![1, 2, 3, 4], (1, 4))
    );
}

#[tokio::test]
async fn an_empty_or_overlong_partition_key_fails_its_caller_alone() {
    let long = "x".repeat(65_536);
    let run = Rig::new()
        .await
        .run(
            "SELECT v FROM texts WHERE k = ?",
            each(["a", "", &long, "b"]),
        )
        .await;
    assert_eq!((run.failed(), run.fused_and_single()), (vec![1, 2], (1, 2)));
}

#[tokio::test]
async fn an_empty_clustering_value_is_read() {
    let run = Rig::new()
        .await
        .run(
            "SELECT v FROM texts WHERE k = 'a' AND c = ?",
            each(["x", "", "y"]),
        )
        .await;
    assert_eq!((run.rows(), run.fused_and_single()), (vec![1; 3], (1, 1)));
}

#[tokio::test]
async fn a_key_that_only_the_server_finds_invalid_fails_its_caller_alone() {
    let rig = Rig::new().await;
    let text = "SELECT v FROM texts WHERE k = ?";
    let run = rig
        .run(text, each([bytes(b"a"), bytes(&[0xff]), bytes(b"b")]))
        .await;
    assert_eq!((run.failed(), run.fused_and_single()), (vec![1], (1, 3)));
    rig.fuses(text, each(["a", "b"]), "IN ?").await;
}

#[tokio::test]
async fn decimals_one_point_zero_and_one_point_zero_zero_stay_two_partitions() {
    let decimal =
        |digits, scale| CqlDecimal::from_signed_be_bytes_and_exponent(vec![digits], scale);
    let (rig, keys) = (Rig::new().await, each([decimal(10, 1), decimal(100, 2)]));
    let run = rig
        .passes(
            "SELECT v FROM decimals WHERE k = ?",
            keys.clone(),
            Reason::KeyType,
        )
        .await;
    assert_ne!(run.answers[0], run.answers[1]);
    let run = rig
        .passes(
            "SELECT v FROM decimals WHERE k = 1.0 AND c = ?",
            keys,
            Reason::KeyType,
        )
        .await;
    assert_eq!(run.rows(), [1, 1]);
}

#[tokio::test]
async fn a_padded_varint_is_another_partition() {
    let keys = [&[1][..], &[0, 1], &[2]].map(CqlVarint::from_signed_bytes_be_slice);
    let run = Rig::new()
        .await
        .run("SELECT v FROM varints WHERE k = ?", each(keys))
        .await;
    assert_eq!((run.rows(), run.fused_and_single()), (vec![1; 3], (1, 1)));
    assert_ne!(run.answers[0], run.answers[1]);
}

#[tokio::test]
async fn a_row_stored_under_a_padded_key_reaches_the_caller_of_the_plain_one() {
    let run = Rig::new()
        .await
        .run(
            "SELECT v FROM varints WHERE k = 2 AND c = ?",
            each([bytes(&[1]), bytes(&[2])]),
        )
        .await;
    assert_eq!((run.rows(), run.fused_and_single()), (vec![1, 0], (1, 2)));
}
