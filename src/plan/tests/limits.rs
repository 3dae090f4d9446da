//! What servers' complaints teach.

use crate::plan::{BatchSize, Limits};

/// The limits on partitions and clustering keys after `message`, if it teaches anything.
fn after_read(message: &str, partitions: usize, clusterings: usize) -> Option<(usize, usize)> {
    let mut limits = Limits::default();
    let has_learned = limits.learn_from_read(message, partitions, clusterings);
    assert_eq!(has_learned, limits != Limits::default());
    has_learned.then_some((limits.read_partitions, limits.read_clusterings))
}

fn after_batch(message: &str, partitions: usize) -> Limits {
    let mut limits = Limits::default();
    limits.learn_from_batch(
        message,
        BatchSize {
            partitions,
            statements: 40,
            bytes: 4_000,
        },
    );
    limits
}

fn cartesian(key: &str, threshold: usize) -> String {
    format!(
        "Guardrail in_select_cartesian_product violated: Aborting query because the cartesian \
         product of the IN restrictions on {key} produces 60 values, this exceeds fail threshold \
         of {threshold}."
    )
}

#[test]
fn a_read_takes_the_threshold_that_the_server_names() {
    let partitions = "Guardrail partition_keys_in_select violated: Aborting query with partition \
        keys in IN clause on table clustering2, number of partition keys 60 exceeds fail threshold of 20.";
    assert_eq!(after_read(partitions, 60, 2), Some((20, 256)));
    assert_eq!(
        after_read(&cartesian("partition key", 25), 60, 1),
        Some((25, 256))
    );
    assert_eq!(
        after_read(&cartesian("clustering key", 25), 2, 60),
        Some((100, 25))
    );
    let scylla = "clustering-key cartesian product size 60 is greater than maximum 50";
    assert_eq!(after_read(scylla, 1, 60), Some((100, 50)));
}

#[test]
fn a_read_that_was_within_the_threshold_is_halved() {
    assert_eq!(
        after_read(&cartesian("partition key", 50), 30, 1),
        Some((15, 256))
    );
}

#[test]
fn a_limit_never_grows_or_reaches_zero() {
    let mut limits = Limits::default();
    for threshold in [0, 50] {
        limits.learn_from_read(&cartesian("partition key", threshold), 60, 1);
        assert_eq!(limits.read_partitions, 1);
    }
}

#[test]
fn names_and_values_in_other_messages_teach_nothing() {
    for message in [
        "Aggregation query used on multiple partition keys (IN restriction)",
        "Read 0 live rows and 1001 tombstone cells for query SELECT * FROM ks.t WHERE k = \
         'cartesian product' LIMIT 5; token 7 (see tombstone_warn_threshold)",
        "Guardrail items_per_collection violated: Detected collection batch_ids with 30 items, \
         this exceeds the warning threshold of 20.",
    ] {
        assert_eq!(after_read(message, 8, 8), None);
        assert_eq!(
            [1, 8].map(|partitions| after_batch(message, partitions)),
            [Limits::default(); 2]
        );
    }
}

#[test]
fn a_batch_shrinks_in_the_way_that_was_too_large() {
    let default = Limits::default();
    for message in [
        "Batch too large",
        "Batch for [ks.t] is of size 3.9KiB, exceeding specified threshold of 1.000KiB by 2.9KiB.",
    ] {
        assert_eq!(
            after_batch(message, 8),
            Limits {
                spread_bytes: 1_024,
                ..default
            }
        );
        let halved = Limits {
            batch_statements: 20,
            batch_bytes: 2_000,
            ..default
        };
        assert_eq!(after_batch(message, 1), halved);
    }
    let spread = "Unlogged batch covering 8 partitions detected against table [ks.t].";
    assert_eq!(
        after_batch(spread, 8),
        Limits {
            spread_partitions: 4,
            ..default
        }
    );
}
