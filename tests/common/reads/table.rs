//! Generated tables and their rows.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use scylla::client::session::Session;
use scylla::statement::Consistency;

use super::answer::Cell;
use super::types::{self, KEY_TYPES, OTHER_TYPES};

/// The lengths of the partition and clustering keys of each table. They add up to more than there
/// are key types, so that a run meets every one.
const LAYOUTS: [(usize, usize); 8] = [
    (1, 0),
    (1, 1),
    (1, 2),
    (2, 1),
    (1, 3),
    (3, 0),
    (2, 2),
    (3, 2),
];
/// Names that are words of CQL too, or need their quotes.
const ODD_NAMES: [&str; 9] = [
    "key",
    "ttl",
    "json",
    "count",
    "per",
    "group",
    "\"Id\"",
    "\"from\"",
    "\"a \"\"b\"\" ?\"",
];

#[derive(Debug)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) cql_type: &'static str,
    /// The few values that rows and calls take theirs from.
    pub(crate) values: Vec<Vec<u8>>,
    pub(crate) is_descending: bool,
    pub(crate) is_static: bool,
}

#[derive(Debug)]
pub(crate) struct Table {
    pub(crate) name: String,
    /// The partition key, the clustering key, then the rest.
    pub(crate) columns: Vec<Column>,
    pub(crate) partition_key: usize,
    pub(crate) primary_key: usize,
    /// The primary keys that were written.
    pub(crate) keys: Vec<Vec<Cell>>,
}

impl Column {
    pub(crate) fn any_value(&self, rng: &mut StdRng) -> Cell {
        Cell::Bytes(self.values.choose(rng).unwrap().clone())
    }
}

/// Deals every card before any comes again.
fn deck(
    mut cards: Vec<&'static str>,
    rng: &mut StdRng,
) -> impl Iterator<Item = &'static str> + use<> {
    cards.retain(|card| !(testkit::is_before_5() && card.starts_with("vector")));
    cards.shuffle(rng);
    cards.into_iter().cycle()
}

impl Table {
    pub(crate) fn generate_all(rng: &mut StdRng) -> Vec<Self> {
        let mut key_types = deck(KEY_TYPES.to_vec(), rng);
        let mut other_types = deck([KEY_TYPES, OTHER_TYPES].concat(), rng);
        let counters = rng.random_range(0..LAYOUTS.len());
        let mut tables = Vec::new();
        for (index, (partition_key, clustering_key)) in LAYOUTS.into_iter().enumerate() {
            let primary_key = partition_key + clustering_key;
            let mut odd_names = deck(ODD_NAMES.to_vec(), rng);
            let column = |position: usize| {
                let cql_type = match position < primary_key {
                    true => key_types.next().unwrap(),
                    false if index == counters => "counter",
                    false => other_types.next().unwrap(),
                };
                let mut values: Vec<_> = (0..4).map(|_| types::value(cql_type, rng)).collect();
                if position < primary_key && rng.random_bool(0.4) {
                    values.push(types::twin(cql_type, &values[0], rng));
                }
                let is_odd = position < ODD_NAMES.len() && rng.random_bool(0.3);
                Column {
                    name: if is_odd {
                        odd_names.next().unwrap().to_owned()
                    } else {
                        format!("c{position}")
                    },
                    cql_type,
                    values,
                    is_descending: rng.random(),
                    is_static: position == primary_key
                        && clustering_key > 0
                        && rng.random_bool(0.7),
                }
            };
            let columns = (0..primary_key + 5).map(column).collect();
            let name = format!("generated_{:08x}", rng.random::<u32>());
            tables.push(Self {
                name,
                columns,
                partition_key,
                primary_key,
                keys: Vec::new(),
            });
        }
        tables
    }

    pub(crate) fn clustering_key(&self) -> &[Column] {
        &self.columns[self.partition_key..self.primary_key]
    }

    pub(crate) fn definition(&self) -> String {
        let define = |column: &Column| {
            let kind = if column.is_static { " STATIC" } else { "" };
            format!("{} {}{kind}", column.name, column.cql_type)
        };
        let (key, options) = self.key_and_options();
        format!(
            "CREATE TABLE {} ({}, PRIMARY KEY ({key})){options}",
            self.name,
            list(&self.columns, define, ", ")
        )
    }

    pub(crate) fn can_have_view(&self) -> bool {
        self.columns
            .iter()
            .all(|column| !column.is_static && column.cql_type != "counter")
    }

    /// A view with the same key, so that the same statements read it.
    pub(crate) fn view_definition(&self, view: &str) -> String {
        let (key, options) = self.key_and_options();
        let is_set = |column: &Column| format!("{} IS NOT NULL", column.name);
        format!(
            "CREATE MATERIALIZED VIEW {view} AS SELECT * FROM {} WHERE {} PRIMARY KEY ({key}){options}",
            self.name,
            list(&self.columns[..self.primary_key], is_set, " AND ")
        )
    }

    fn key_and_options(&self) -> (String, String) {
        let mut key = format!(
            "({})",
            list(&self.columns[..self.partition_key], name, ", ")
        );
        let mut options = String::new();
        if !self.clustering_key().is_empty() {
            key += &format!(", {}", list(self.clustering_key(), name, ", "));
            options = format!(
                " WITH CLUSTERING ORDER BY ({})",
                ordering(self.clustering_key(), false)
            );
        }
        (key, options)
    }

    /// Writes partitions of several sizes, some with only a static value, and deletes a few rows.
    pub(crate) async fn fill(&mut self, session: &Session, rng: &mut StdRng) {
        let (key, others) = self.columns.split_at(self.primary_key);
        let (mut rows, mut statics) = (Vec::new(), Vec::new());
        for _ in 0..4usize.pow(self.partition_key as u32).min(24) {
            let partition = any_values(&key[..self.partition_key], rng);
            for _ in 0..*[0, 1, 3, 8, 20].choose(rng).unwrap() {
                let key = [partition.clone(), any_values(self.clustering_key(), rng)].concat();
                let mut values = any_values(others, rng);
                values
                    .iter_mut()
                    .filter(|_| rng.random_bool(0.2))
                    .for_each(|value| *value = Cell::Unset);
                rows.push([values, key.clone()].concat());
                self.keys.push(key);
            }
            statics.push([any_values(&others[..1], rng), partition].concat());
        }
        let equals = |column: &Column| format!("{} = ?", column.name);
        let assign = |column: &Column| match column.cql_type {
            "counter" => format!("{0} = {0} + ?", column.name),
            _ => equals(column),
        };
        let update = |set: &[Column], key: &[Column]| {
            format!(
                "UPDATE {} SET {} WHERE {}",
                self.name,
                list(set, assign, ", "),
                list(key, equals, " AND ")
            )
        };
        write(session, update(others, key), &rows).await;
        if others[0].is_static {
            write(
                session,
                update(&others[..1], &key[..self.partition_key]),
                &statics,
            )
            .await;
        }
        let deleted: Vec<_> = self
            .keys
            .choose_multiple(rng, self.keys.len() / 20)
            .cloned()
            .collect();
        write(
            session,
            format!(
                "DELETE FROM {} WHERE {}",
                self.name,
                list(key, equals, " AND ")
            ),
            &deleted,
        )
        .await;
    }
}

/// The server may refuse a row for its odd key, such as an empty one.
///
/// Of two spellings of a clustering key, such as 0.1 and 0.10, a replica keeps the first to reach
/// it. So every replica has each row before the next is sent.
async fn write(session: &Session, text: String, rows: &[Vec<Cell>]) {
    use scylla::errors::{DbError, ExecutionError::LastAttemptError, RequestAttemptError};
    let mut statement = session.prepare(text).await.unwrap();
    statement.set_consistency(Consistency::All);
    for row in rows {
        match session.execute_unpaged(&statement, row).await {
            Ok(_) | Err(LastAttemptError(RequestAttemptError::DbError(DbError::Invalid, _))) => {}
            Err(error) => panic!("{}: {error}", statement.get_statement()),
        }
    }
}

pub(crate) fn any_values(columns: &[Column], rng: &mut StdRng) -> Vec<Cell> {
    columns.iter().map(|column| column.any_value(rng)).collect()
}

pub(crate) fn name(column: &Column) -> String {
    column.name.clone()
}

pub(crate) fn list(
    columns: &[Column],
    spell: impl Fn(&Column) -> String,
    separator: &str,
) -> String {
    columns
        .iter()
        .map(spell)
        .collect::<Vec<_>>()
        .join(separator)
}

pub(crate) fn ordering(columns: &[Column], is_reversed: bool) -> String {
    let order = |column: &Column| {
        format!(
            "{} {}",
            column.name,
            if column.is_descending != is_reversed {
                "DESC"
            } else {
                "ASC"
            }
        )
    };
    list(columns, order, ", ")
}
