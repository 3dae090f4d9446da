//! Tests of the recogniser, which need no server.

use rand::Rng;
use rand::seq::IndexedRandom;
use testkit::{Seed, cases};

use super::lex::{Lexer, spell};
use super::outline::MAX_TEXT_BYTES;
use super::{
    Column, KeyColumn, Markers, Outline, ReadShape, Reason, Shape, Sharing, Table, ValueType, cells,
};

/// The shape of `text` on a table of `int`s with the key `((a, b), c, d)` and a column `v`.
fn shape_of(text: &str) -> Shape {
    let key = |names: [&str; 2]| {
        names
            .map(|name| KeyColumn {
                name: name.into(),
                value_type: ValueType::Integer(4),
            })
            .into()
    };
    let table = Table {
        keyspace: "ks".into(),
        name: "t".into(),
        partition_key: key(["a", "b"]),
        clustering_key: key(["c", "d"]),
        columns: ["a", "b", "c", "d", "v"]
            .map(|name| (name.into(), Column::default()))
            .into(),
        orders_across_partitions: true,
    };
    let outline = Outline::of(text);
    let markers = Markers {
        types: vec![ValueType::Integer(4); outline.markers],
        partition_key: Vec::new(),
    };
    Shape::of(&outline, &markers, Ok(&table))
}

/// As [`shape_of`], for a read that fuses.
pub(crate) fn read_shape(text: &str) -> ReadShape {
    match shape_of(text).sharing {
        Sharing::Fused(read) => read,
        other => panic!("{text}: {other:?}"),
    }
}

#[test]
fn markers_and_keywords_within_quotes_and_comments_are_text() {
    for (text, spelled, markers) in [
        ("a='it''s ?'AND b=:n", "a='it''s ?'AND b=?", 1),
        ("\"?\"\"\"=$$ ' ? $$", "\"?\"\"\"=$$ ' ? $$", 0),
        ("a/* ? */b -- ?\nc // ?\rd", "a b c d", 0),
        ("'/*' ? '*/'", "'/*' ? '*/'", 1),
        (
            "{'k': :v, :k : 1, f: {g:h}}",
            "{'k': ?, ? : 1, f: {g:h}}",
            2,
        ),
        (": \"a b\"", "?", 1),
    ] {
        let tokens: Vec<_> = Lexer::new(text).collect();
        assert_eq!(
            (&*spell(&tokens), Outline::of(text).markers),
            (spelled, markers)
        );
    }
}

#[test]
fn a_read_has_a_form_for_each_axis_and_one_for_all() {
    let forms =
        read_shape("select v, c from t where d = :x and c = ? and b = 5 and a = ? limit 3;").forms;
    assert_eq!(
        forms
            .iter()
            .map(|form| (&*form.text, form.added_columns))
            .collect::<Vec<_>>(),
        [
            (
                r#"SELECT v, c, "a" FROM "ks"."t" WHERE d = ? AND c = ? AND b = 5 AND "a" IN ? LIMIT ?"#,
                1
            ),
            (
                r#"SELECT v, c, "d" FROM "ks"."t" WHERE ("c", "d") IN ? AND b = 5 AND a = ? LIMIT ?"#,
                1
            ),
            (
                r#"SELECT v, c, "a", "d" FROM "ks"."t" WHERE ("c", "d") IN ? AND b = 5 AND "a" IN ? LIMIT ?"#,
                2
            ),
        ]
    );
}

#[test]
fn clauses_of_other_servers_are_not_guessed_at() {
    for clause in [
        "USING TIMEOUT 1s",
        "BYPASS CACHE",
        "ORDER BY v ANN OF [1.0] LIMIT 1",
        "OR c = 1",
        "AND c != 1",
        "AND c BETWEEN 1 AND 2",
        "LIMIT 1 OFFSET 1",
    ] {
        let shape = shape_of(&format!("SELECT v FROM t WHERE a = ? AND b = ? {clause}"));
        assert!(shape.reason().is_some(), "{clause}");
    }
}

#[test]
fn no_text_makes_it_panic_or_write_a_form_with_the_wrong_markers() {
    let statements = [
        "SELECT a , v AS x , ttl ( v ) FROM ks . t WHERE a = ? AND b = :b AND c = ? AND d > 1 ORDER BY c DESC LIMIT ?",
        "SELECT * FROM t WHERE a = ? AND b = 1 AND ( c , d ) >= ( ? , ? ) PER PARTITION LIMIT 2 ;",
        "INSERT INTO t ( a , b , c , d , v ) VALUES ( ? , 1 , now ( ) , ? , { 1 : ? } ) USING TTL ?",
        "UPDATE t USING TIMESTAMP 1 SET v = v + ? WHERE a = ? AND b = ? AND c IN ( 1 , ? ) IF EXISTS",
        "DELETE v [ ? ] FROM t WHERE a = ? AND b = ? AND c = ? AND d = ?",
    ];
    let mut pieces: Vec<_> = statements.iter().flat_map(|text| text.split(' ')).collect();
    pieces.extend([
        "'",
        "\"",
        "$$",
        "$",
        "/*",
        "*/",
        "--",
        "//",
        "\n",
        ":",
        "é",
        "名",
        "\0",
        "\u{2028}",
        "-1",
        "99999999999",
        "",
    ]);
    let seed = Seed::from_env();
    let (rng, mut fused) = (&mut seed.rng(), 0);
    for _ in 0..cases(10_000) {
        let mut words: Vec<_> = statements.choose(rng).unwrap().split(' ').collect();
        for _ in 0..*[1, 1, 2, 4, 30].choose(rng).unwrap() {
            let start = rng.random_range(0..=words.len());
            let end = words
                .len()
                .min(start + *[0, 1, 1, 3, 99].choose(rng).unwrap());
            words.splice(start..end, [*pieces.choose(rng).unwrap()]);
        }
        let text = words.join(if rng.random_bool(0.9) { " " } else { "" });
        let Sharing::Fused(read) = shape_of(&text).sharing else {
            continue;
        };
        // A quote or a brace that is left open would take in the form's own markers.
        if text.contains(['\'', '"', '$', '{', ':']) {
            continue;
        }
        fused += 1;
        for form in &read.forms {
            assert_eq!(
                Outline::of(&form.text).markers,
                form.binds.len(),
                "{text}\n{}",
                form.text
            );
        }
    }
    assert!(fused > 50, "{fused}");
}

#[test]
fn its_time_is_linear_in_the_text() {
    // One text is timed against sixteen that are each a sixteenth of it, so that other work on the
    // machine slows both alike. Quadratic time would make it sixteen times slower.
    let time = |text: String, times: usize| {
        let start = std::time::Instant::now();
        (0..times).for_each(|_| drop(std::hint::black_box(shape_of(&text))));
        start.elapsed()
    };
    let units = [
        "(",
        ")",
        "(a",
        "{",
        "'",
        "''",
        "\"",
        "$$",
        "/*",
        "--\n",
        ":",
        "?,",
        "a,",
        "f(",
        " AND c > ?",
        " AND (c) IN (?)",
        " LIMIT ?",
        " WHERE a = ?",
        " per partition ",
    ];
    for start in [
        "SELECT ",
        "SELECT v FROM t WHERE a = ? AND b = ? ",
        "INSERT INTO t (",
    ] {
        for unit in units {
            let text = |bytes: usize| {
                format!("{start}{}", unit.repeat((bytes - start.len()) / unit.len()))
            };
            let is_linear =
                |_| time(text(MAX_TEXT_BYTES / 2), 1) < 4 * time(text(MAX_TEXT_BYTES / 32), 16);
            assert!((0..10).any(is_linear), "{start}{unit}{unit}...");
        }
    }
}

#[test]
fn text_past_the_limit_is_passed_through_with_its_table_and_markers_known() {
    let text = |bytes: usize| {
        let start = "SELECT v FROM t WHERE a = ? AND b = ?";
        format!("{start}{}", " ".repeat(bytes - start.len()))
    };
    assert_eq!(shape_of(&text(MAX_TEXT_BYTES)).reason(), None);
    assert_eq!(
        shape_of(&text(MAX_TEXT_BYTES + 1)).reason(),
        Some(Reason::TooLong)
    );
    let long = format!(
        "UPDATE t SET v = [{}?] WHERE a = ? IF EXISTS",
        "?,".repeat(200_000)
    );
    let outline = Outline::of(&long);
    assert_eq!(
        (
            outline.table.as_deref(),
            outline.markers,
            outline.is_conditional
        ),
        (Some("t"), 200_002, true)
    );
}

#[test]
fn no_bytes_make_a_check_of_a_value_panic() {
    let number = || Box::new(ValueType::Float(4));
    let pair = || vec![ValueType::Varint, ValueType::List(number())];
    let types = [
        ValueType::Inet,
        ValueType::Vector(number(), 2),
        ValueType::Tuple(pair()),
        ValueType::Fields(pair()),
        ValueType::List(Box::new(ValueType::Tuple(pair()))),
    ];
    let seed = Seed::from_env();
    let (rng, mut canonical) = (&mut seed.rng(), 0);
    for _ in 0..cases(5_000) {
        let words = (0..rng.random_range(0..6)).flat_map(|_| {
            [0, 1, 2, 4, 8, -1, -2, i32::MAX, i32::MIN]
                .choose(rng)
                .unwrap()
                .to_be_bytes()
        });
        let bytes: Vec<u8> = words.collect();
        let bytes = &bytes[..bytes.len().saturating_sub(rng.random_range(0..2))];
        assert!(cells::split(bytes).map(<[u8]>::len).sum::<usize>() <= bytes.len());
        canonical += types
            .iter()
            .filter(|value_type| value_type.is_canonical(bytes))
            .count();
    }
    assert!(canonical > 0);
}
