//! Generated `SELECT`s, typed as people type them, and calls of them.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::answer::Cell;
use super::table::{Table, any_values, list, name, ordering};
use super::types;

/// What a marker is bound to.
#[derive(Clone, Copy, Debug)]
enum Marker {
    Column(usize),
    Limit,
}

pub(crate) struct Select<'a> {
    table: &'a Table,
    pub(crate) text: String,
    markers: Vec<Marker>,
    names_markers: bool,
    /// The primary key that literals are taken from, and that calls stay near.
    home: Vec<Cell>,
}

impl<'a> Select<'a> {
    pub(crate) fn generate(table: &'a Table, keyspace: &str, rng: &mut StdRng) -> Self {
        let mut select = Self {
            table,
            text: String::new(),
            markers: Vec::new(),
            names_markers: rng.random_bool(0.3),
            home: any_key(table, rng),
        };
        select.keyword("SELECT", rng);
        select.selectors(rng);
        select.keyword("FROM", rng);
        if rng.random() {
            select.text += &format!("{keyspace}.");
        }
        select.text += &table.name;
        let given = rng.random_range(table.partition_key..=table.primary_key);
        select.relations(given, rng);
        let clustering = table.clustering_key();
        if !clustering.is_empty() && rng.random_bool(0.35) {
            // Columns that are given may be left out.
            let skipped = if rng.random_bool(0.3) {
                (given - table.partition_key).min(clustering.len() - 1)
            } else {
                0
            };
            select.keyword("ORDER BY", rng);
            select.text += &ordering(
                &clustering[skipped..rng.random_range(skipped..clustering.len()) + 1],
                rng.random(),
            );
        }
        for (clause, chance) in [("PER PARTITION LIMIT", 0.1), ("LIMIT", 0.35)] {
            if rng.random_bool(chance) {
                select.keyword(clause, rng);
                match rng.random() {
                    true => select.marker(Marker::Limit),
                    false => select.text += ["1", "2", "5", "300"].choose(rng).unwrap(),
                }
            }
        }
        if rng.random_bool(0.02) {
            select.keyword("ALLOW FILTERING", rng);
        }
        select.text += ["", "", ";", " ; -- done\n"].choose(rng).unwrap();
        select
    }

    /// Calls that differ in some of their markers. A few have a value that the server refuses.
    pub(crate) fn calls(&self, rng: &mut StdRng) -> Vec<Vec<Cell>> {
        let bind = |key: &[Cell], rng: &mut StdRng| -> Vec<Cell> {
            let mut is_bound = vec![false; key.len()];
            let value = |marker: &Marker| match *marker {
                Marker::Column(at) if std::mem::replace(&mut is_bound[at], true) => {
                    self.table.columns[at].any_value(rng)
                }
                Marker::Column(at) => key[at].clone(),
                Marker::Limit if rng.random_bool(0.1) => Cell::Unset,
                Marker::Limit => Cell::Bytes(
                    [1i32, 1, 2, 3, 7, 1000, 0]
                        .choose(rng)
                        .unwrap()
                        .to_be_bytes()
                        .into(),
                ),
            };
            self.markers.iter().map(value).collect()
        };
        let shared = bind(&self.home, rng);
        let varies: Vec<bool> = self
            .markers
            .iter()
            .map(|marker| {
                rng.random_bool(if matches!(marker, Marker::Limit) {
                    0.2
                } else {
                    0.85
                })
            })
            .collect();
        let count = rng.random_range(4..24);
        let call = |_| {
            let own = bind(&any_key(self.table, rng), rng);
            let value = |at: usize| match rng.random_range(0..200) {
                0 => Cell::Null,
                1 => Cell::Unset,
                2 => Cell::Bytes(Vec::new()),
                _ if varies[at] => own[at].clone(),
                _ => shared[at].clone(),
            };
            (0..own.len()).map(value).collect()
        };
        (0..count).map(call).collect()
    }

    fn keyword(&mut self, words: &str, rng: &mut StdRng) {
        let gaps = [
            " ",
            " ",
            " ",
            " ",
            "\n\t",
            "/* ? 'limit */",
            " -- and :x\n",
            " // \"\r\n",
        ];
        for word in words.split(' ') {
            self.text += gaps.choose(rng).unwrap();
            self.text += &if rng.random() {
                word.to_lowercase()
            } else {
                word.to_owned()
            };
        }
        self.text += gaps.choose(rng).unwrap();
    }

    fn marker(&mut self, marker: Marker) {
        self.text += &match self.names_markers {
            true => format!(":m{}", self.markers.len()),
            false => "?".to_owned(),
        };
        self.markers.push(marker);
    }

    fn selectors(&mut self, rng: &mut StdRng) {
        let Table {
            columns,
            partition_key,
            primary_key,
            ..
        } = self.table;
        let partition = list(&columns[..*partition_key], name, ", ");
        let selector = |rng: &mut StdRng| {
            let at = rng.random_range(0..columns.len());
            let column = &columns[at].name;
            match rng.random_range(0..12) {
                0 => format!("{column} AS alias"),
                // An alias may pose as a key column.
                1 => format!(
                    "{column} AS {}",
                    columns[rng.random_range(0..*primary_key)].name
                ),
                2 if at >= *primary_key => format!("writetime({column})"),
                3 if at >= *primary_key => format!("TTL({column})"),
                4 => format!("token({partition})"),
                _ => column.clone(),
            }
        };
        self.text += &match rng.random_range(0..40) {
            0 => "count(*)".to_owned(),
            1 => "JSON *".to_owned(),
            2 => format!("DISTINCT {partition}"),
            3..13 => "*".to_owned(),
            _ => (0..rng.random_range(1..5))
                .map(|_| selector(rng))
                .collect::<Vec<_>>()
                .join(", "),
        };
    }

    /// Equalities on the first `given` columns, and maybe a slice or a list on the next.
    fn relations(&mut self, given: usize, rng: &mut StdRng) {
        let mut relations: Vec<_> = (0..given).map(|at| (at..at + 1, "=")).collect();
        let (next, left) = (given..given + 1, self.table.primary_key - given);
        let (lower, upper) = (
            *[">", ">="].choose(rng).unwrap(),
            *["<", "<="].choose(rng).unwrap(),
        );
        match rng.random_range(0..10) {
            0 if left > 0 => relations.push((next, lower)),
            1 if left > 0 => relations.push((next, upper)),
            2 if left > 0 => relations.extend([(next.clone(), lower), (next, upper)]),
            3 if left > 0 => relations.push((next, "IN")),
            4 if left > 1 => {
                relations.push((given..given + 2, *[lower, upper, "="].choose(rng).unwrap()))
            }
            _ => {}
        }
        relations.shuffle(rng);
        for (index, (columns, sign)) in relations.into_iter().enumerate() {
            self.keyword(if index == 0 { "WHERE" } else { "AND" }, rng);
            let (first, names) = (
                columns.start,
                list(&self.table.columns[columns.clone()], name, ", "),
            );
            match (sign, columns.len()) {
                ("IN", _) => self.bracket(&format!("{names} IN"), [first, first], rng),
                (_, 2) => self.bracket(&format!("({names}) {sign}"), [first, first + 1], rng),
                _ => {
                    self.text += &format!("{names}{0}{sign}{0}", ["", " "].choose(rng).unwrap());
                    self.term(first, rng);
                }
            }
        }
    }

    fn bracket(&mut self, left_side: &str, columns: [usize; 2], rng: &mut StdRng) {
        self.text += &format!("{left_side} (");
        self.term(columns[0], rng);
        self.text += ", ";
        self.term(columns[1], rng);
        self.text += ")";
    }

    fn term(&mut self, column: usize, rng: &mut StdRng) {
        let literal = match &self.home[column] {
            Cell::Bytes(bytes) if rng.random_bool(0.25) => {
                types::literal(self.table.columns[column].cql_type, bytes)
            }
            _ => None,
        };
        match literal {
            Some(literal) => self.text += &literal,
            None => self.marker(Marker::Column(column)),
        }
    }
}

/// Most often one that was written.
fn any_key(table: &Table, rng: &mut StdRng) -> Vec<Cell> {
    let written = table
        .keys
        .choose(rng)
        .filter(|_| rng.random_bool(0.7))
        .cloned();
    written.unwrap_or_else(|| any_values(&table.columns[..table.primary_key], rng))
}
