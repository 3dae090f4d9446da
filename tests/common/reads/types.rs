//! Every CQL type, with values as the protocol encodes them.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

pub(crate) const USER_TYPE: &str = "CREATE TYPE IF NOT EXISTS pair (n int, s text)";

/// The types that a key column can have.
pub(crate) const KEY_TYPES: &[&str] = &[
    "int",
    "text",
    "bigint",
    "uuid",
    "timeuuid",
    "timestamp",
    "blob",
    "ascii",
    "boolean",
    "date",
    "time",
    "tinyint",
    "smallint",
    "varint",
    "decimal",
    "float",
    "double",
    "inet",
    "tuple<int, text>",
    "frozen<pair>",
    "frozen<list<varint>>",
    "frozen<set<int>>",
    "frozen<map<int, text>>",
    "vector<float, 2>",
];
/// The rest, but for counters, which need a table of their own.
pub(crate) const OTHER_TYPES: &[&str] = &[
    "duration",
    "pair",
    "list<varint>",
    "set<int>",
    "map<int, text>",
];

fn cell(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as i32).to_be_bytes(), bytes].concat()
}

fn cells(types: &[&str], rng: &mut StdRng) -> Vec<u8> {
    types
        .iter()
        .flat_map(|part| cell(&value(part, rng)))
        .collect()
}

fn collection(element: &[&str], rng: &mut StdRng) -> Vec<u8> {
    let count: i32 = rng.random_range(0..3);
    let elements = (0..count).flat_map(|_| cells(element, rng));
    count.to_be_bytes().into_iter().chain(elements).collect()
}

fn random_bytes(length: usize, rng: &mut StdRng) -> Vec<u8> {
    (0..length).map(|_| rng.random()).collect()
}

/// A value as a driver would encode it.
pub(crate) fn value(cql_type: &str, rng: &mut StdRng) -> Vec<u8> {
    let small: i64 = rng.random_range(-4..5);
    let number = if rng.random_bool(0.7) {
        small
    } else {
        rng.random()
    };
    let integer = |width: usize| number.to_be_bytes()[8 - width..].to_vec();
    let frozen = cql_type
        .strip_prefix("frozen<")
        .and_then(|inner| inner.strip_suffix('>'));
    match frozen.unwrap_or(cql_type) {
        "tinyint" | "varint" => integer(1),
        "smallint" => integer(2),
        "int" | "date" => integer(4),
        "bigint" | "timestamp" | "counter" => integer(8),
        "time" => rng
            .random_range(0..86_400_000_000_000i64)
            .to_be_bytes()
            .into(),
        "float" => (number as f32 / 2.0).to_be_bytes().into(),
        "double" => (number as f64 / 2.0).to_be_bytes().into(),
        "decimal" => vec![0, 0, 0, 1, small as u8],
        "boolean" => vec![rng.random_range(0..2)],
        "ascii" => format!("a{number}").into(),
        "text" => format!(
            "{}{small}",
            ["é", "it's ", "? -- ", "/*", "\0", "名"]
                .choose(rng)
                .unwrap()
        )
        .into(),
        "blob" => random_bytes(rng.random_range(1..40), rng),
        "inet" => random_bytes(*[4, 16].choose(rng).unwrap(), rng),
        "uuid" | "timeuuid" => {
            let mut bytes = random_bytes(16, rng);
            let version = if cql_type == "uuid" && rng.random() {
                0x40
            } else {
                0x10
            };
            bytes[6] = bytes[6] & 0x0f | version;
            bytes
        }
        "duration" => vec![2, 4, 2 * small.unsigned_abs() as u8],
        "tuple<int, text>" | "pair" => cells(&["int", "text"], rng),
        "list<varint>" => collection(&["varint"], rng),
        "set<int>" => collection(&["int"], rng),
        "map<int, text>" => collection(&["int", "text"], rng),
        "vector<float, 2>" => [value("float", rng), value("float", rng)].concat(),
        other => panic!("no values for {other}"),
    }
}

/// Other bytes that a server may take for `usual`, or re-encode. Failing that, an empty value.
pub(crate) fn twin(cql_type: &str, usual: &[u8], rng: &mut StdRng) -> Vec<u8> {
    let odd_float = *[-0.0, f64::NAN, -f64::NAN].choose(rng).unwrap();
    match cql_type {
        "varint" => vec![if usual[0] < 0x80 { 0 } else { 0xff }, usual[0]],
        "decimal" => vec![0, 0, 0, 2, usual[4].wrapping_mul(10)],
        "boolean" => vec![2],
        "float" => (odd_float as f32).to_be_bytes().into(),
        "double" => odd_float.to_be_bytes().into(),
        "inet" => [&[0; 10][..], &[0xff; 2], &usual[..4]].concat(),
        "tuple<int, text>" | "frozen<pair>" if rng.random() => usual[..8].to_vec(),
        "tuple<int, text>" | "frozen<pair>" => [&usual[..8], &[0xff; 4]].concat(),
        "frozen<list<varint>>" => [vec![0, 0, 0, 1], cell(&[0, 1])].concat(),
        "frozen<set<int>>" | "frozen<map<int, text>>" | "vector<float, 2>" => value(cql_type, rng),
        _ => Vec::new(),
    }
}

/// The value as a literal, for the types where that is simple.
pub(crate) fn literal(cql_type: &str, bytes: &[u8]) -> Option<String> {
    let hex = || {
        bytes
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>()
    };
    Some(match cql_type {
        "int" => i32::from_be_bytes(bytes.try_into().ok()?).to_string(),
        "bigint" | "timestamp" => i64::from_be_bytes(bytes.try_into().ok()?).to_string(),
        "double" => format!(
            "{:e}",
            Some(f64::from_be_bytes(bytes.try_into().ok()?)).filter(|x| x.is_finite())?
        ),
        "text" => format!("'{}'", str::from_utf8(bytes).ok()?.replace('\'', "''")),
        "ascii" => format!("$${}$$", str::from_utf8(bytes).ok()?),
        "blob" => format!("0x{}", hex()),
        "boolean" => (*bytes.first()? != 0).to_string(),
        "uuid" | "timeuuid" => uuid::Uuid::from_slice(bytes).ok()?.to_string(),
        _ => return None,
    })
}
