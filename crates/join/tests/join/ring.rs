//! Keys made to order, with tokens that collide or lie at the ends of the ring and of segments.

use query_group::Client;
use query_group_join::{Join, Table};
use testkit::Keyspace;

use crate::{pairs, write};

const C1: u64 = 0x87c3_7b91_1142_53d5;
const C2: u64 = 0x4cf5_ad43_2745_937f;

/// Division modulo 2^64 by an odd number, whose inverse Newton's method finds.
fn divide(value: u64, by: u64) -> u64 {
    let better =
        |inverse: u64, _| inverse.wrapping_mul(2_u64.wrapping_sub(by.wrapping_mul(inverse)));
    value.wrapping_mul((0..5).fold(by, better))
}

/// Murmur3 run backwards over one block: 16 bytes with this hash, different for each `salt`.
fn key_with_hash(hash: i64, salt: u64) -> Vec<u8> {
    let unshift = |h: u64| h ^ (h >> 33);
    let unmix = |h| {
        unshift(divide(
            unshift(divide(unshift(h), 0xc4ce_b9fe_1a85_ec53)),
            0xff51_afd7_ed55_8ccd,
        ))
    };
    let h1 = unmix(hash.cast_unsigned().wrapping_sub(salt));
    let h2 = unmix(salt).wrapping_sub(h1);
    let (h1, h2) = (h1.wrapping_sub(h2) ^ 16, h2 ^ 16);
    let k1 = divide(h1.wrapping_sub(0x52dc_e729), 5).rotate_right(27);
    let k2 = divide(h2.wrapping_sub(0x3849_5ab5), 5)
        .wrapping_sub(h1)
        .rotate_right(31);
    let k1 = divide(divide(k1, C2).rotate_right(31), C1);
    let k2 = divide(divide(k2, C1).rotate_right(33), C2);
    [k1.to_le_bytes(), k2.to_le_bytes()].concat()
}

#[tokio::test]
async fn keys_that_share_a_token_pair_only_with_their_own_children() {
    let keyspace = Keyspace::new(&[
        "CREATE TABLE parents (k blob PRIMARY KEY)",
        "CREATE TABLE children (k blob, line int, PRIMARY KEY (k, line))",
    ])
    .await;
    let db = Client::new(keyspace.session().await);

    // Zero is a bound between segments. The server turns the lowest hash into the highest token.
    let hashes = [i64::MIN, i64::MIN + 1, -1, 0, 1, i64::MAX - 1, i64::MAX];
    let (mut parents, mut children, mut expected) = (Vec::new(), Vec::new(), Vec::new());
    for hash in hashes {
        for salt in 0..9 {
            let key = key_with_hash(hash, salt);
            let token = if hash == i64::MIN { i64::MAX } else { hash };
            let (has_parent, has_children) = (salt % 3 != 0, salt % 3 != 1);
            if has_children {
                children.extend([(key.clone(), 1), (key.clone(), 2)]);
            }
            if has_parent {
                let lines: &[_] = if has_children {
                    &[Some(1), Some(2)]
                } else {
                    &[None]
                };
                expected.extend(lines.iter().map(|&line| (token, key.clone(), line)));
                parents.push((key,));
            }
        }
    }
    write(db.session(), "INSERT INTO parents (k) VALUES (?)", parents).await;
    write(
        db.session(),
        "INSERT INTO children (k, line) VALUES (?, ?)",
        children,
    )
    .await;

    expected.sort();
    let stored = db
        .query("SELECT token(k), k FROM parents", ())
        .await
        .unwrap();
    let stored: Vec<(i64, Vec<u8>)> = stored.rows().unwrap().map(Result::unwrap).collect();
    let mut keys: Vec<_> = expected
        .iter()
        .map(|(token, key, _)| (*token, key.clone()))
        .collect();
    keys.dedup();
    assert_eq!(
        stored, keys,
        "the keys have the tokens that they were made for"
    );

    let pair =
        |(_, key, line): (_, Vec<u8>, Option<i32>)| ((key.clone(),), line.map(|line| (key, line)));
    let expected: Vec<_> = expected.into_iter().map(pair).collect();
    for (page_size, segments) in [(1, 1), (3, 2), (1000, 4)] {
        let parent = Table::<(Vec<u8>,)>::new("parents", ["k"]);
        let child = Table::<(Vec<u8>, i32)>::new("children", ["k", "line"]);
        let join = Join::left(parent, child)
            .page_size(page_size)
            .min_segments(segments)
            .parallelism(1);
        assert_eq!(pairs(&join.prepare(&db).await.unwrap()).await, expected);
    }
}
