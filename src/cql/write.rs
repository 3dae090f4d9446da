//! Which cells an `INSERT`, `UPDATE` or `DELETE` can touch, and what it weighs in a batch.

use super::lex::Lexer;
use super::outline::Item;
use super::relation::{Relation, Term, Test};
use super::shape::KeyPart;
use super::{Column, Markers, Outline, Reason, Table, ValueType, Verb, cells};

/// Cassandra measures a batch by its cells. These are the most that it adds to the values for a
/// row with its partition, for a cell, and for an element of a collection with its path.
const ROW_WEIGHT: usize = 64;
const CELL_WEIGHT: usize = 20;
const ELEMENT_WEIGHT: usize = 44;
/// A value may be longer than its text, as `now()` is.
const SHORT_LITERAL_WEIGHT: usize = 16;

/// The rows of its partition that a write can touch.
#[derive(Debug)]
pub(crate) enum Rows {
    /// The one with this clustering key.
    One(Vec<(KeyPart, ValueType)>),
    /// None that another write cares for: it makes up its key, sets only statics, or increments.
    Unshared,
    Any,
}

#[derive(Debug)]
pub(crate) struct WriteShape {
    pub(crate) rows: Rows,
    pub(crate) touches_statics: bool,
    pub(crate) is_counter: bool,
    /// The markers that counters are changed by. Empty unless its calls can be added up.
    pub(crate) amounts: Vec<usize>,
    /// Whether applying it twice leaves what applying it once does.
    pub(crate) is_repeatable: bool,
    fixed_weight: usize,
    collection_markers: Vec<usize>,
}

impl WriteShape {
    pub(super) fn of(outline: &Outline, markers: &Markers, table: &Table) -> Result<Self, Reason> {
        let column = |name: &Option<String>| table.columns.get(name.as_ref()?);
        let written: Option<Vec<&Column>> = outline
            .items
            .iter()
            .map(|item| column(&item.column))
            .collect();
        let written = written.ok_or(Reason::Unrecognised)?;
        let is_counter = table.columns.values().any(|column| column.is_counter);
        if is_counter && outline.verb == Verb::Delete {
            return Err(Reason::CounterDelete);
        }
        let rows = if is_counter {
            Rows::Unshared
        } else {
            rows_of(outline, table, &written)
        };
        // An `IN` on a clustering column multiplies the weight by its length.
        if outline.has_list() {
            return Err(Reason::SeveralRows);
        }
        let is_key = |item: &&Item| {
            table
                .primary_key()
                .any(|key| item.column.as_ref() == Some(&key.name))
        };
        let cells = outline.items.iter().filter(|item| !is_key(item)).count();
        let items = outline.items.iter().filter(|item| item.marker.is_none());
        let is_literal =
            |relation: &&Relation| !matches!(relation.test, Test::Equals(Term::Marker(_)));
        let relations = outline.relations.iter().filter(is_literal);
        let literals = items
            .map(|item| &item.text)
            .chain(relations.map(|relation| &relation.text));
        let literal_weight = |text: &String| {
            text.len()
                + SHORT_LITERAL_WEIGHT
                + ELEMENT_WEIGHT * text.matches([',', '[', '{']).count()
        };
        let is_frozen = |marker: usize| {
            let mut items = outline.items.iter().zip(&written);
            items.any(|(item, column)| item.marker == Some(marker) && column.is_frozen)
        };
        let unfrozen = (0..markers.types.len()).filter(|&marker| !is_frozen(marker));
        let field_weight = |marker: usize| match &markers.types[marker] {
            ValueType::Fields(fields) => CELL_WEIGHT * (fields.len() + 1),
            _ => 0,
        };
        let is_collection = |&marker: &usize| {
            matches!(
                markers.types[marker],
                ValueType::List(_) | ValueType::Sorted
            )
        };
        let amounts: Option<_> = outline.items.iter().map(|item| item.amount).collect();
        Ok(Self {
            rows,
            // With `now()` in the key, calls with equal values change different counters.
            amounts: amounts
                .filter(|_| is_counter && !outline.is_volatile)
                .unwrap_or_default(),
            touches_statics: !is_counter && written.iter().any(|column| column.is_static),
            is_counter,
            is_repeatable: !is_counter
                && !outline.is_volatile
                && !written.iter().any(|column| column.is_list),
            fixed_weight: ROW_WEIGHT
                + CELL_WEIGHT * cells
                + literals.map(literal_weight).sum::<usize>()
                + unfrozen.clone().map(field_weight).sum::<usize>(),
            collection_markers: unfrozen.filter(is_collection).collect(),
        })
    }

    /// At least the size that the server counts for a call with these values.
    pub(crate) fn weight(&self, values: &[u8]) -> usize {
        let elements = self.collection_markers.iter().filter_map(|&marker| {
            let (count, elements) = cells::nth(values, marker)?.split_first_chunk()?;
            Some((u32::from_be_bytes(*count) as usize).min(elements.len()))
        });
        let weight = self.fixed_weight + values.len() + ELEMENT_WEIGHT * elements.sum::<usize>();
        // Both ends of a deleted range hold the key.
        match self.rows {
            Rows::Any => 2 * weight,
            _ => weight,
        }
    }
}

/// The tables that a write or a `BEGIN BATCH` names, each with its keyspace if that is given.
pub(crate) fn written_tables(text: &str) -> impl Iterator<Item = (Option<String>, String)> {
    let mut tokens = Lexer::new(text).peekable();
    std::iter::from_fn(move || {
        // These words are reserved, so a table's name follows each.
        tokens.find(|token| token.is_any(&["into", "update", "from"]))?;
        let first = tokens.next()?.name()?;
        match tokens.next_if(|token| token.is_symbol('.')) {
            Some(_) => Some((Some(first), tokens.next()?.name()?)),
            None => Some((None, first)),
        }
    })
}

fn rows_of(outline: &Outline, table: &Table, written: &[&Column]) -> Rows {
    let terms = || {
        table
            .clustering_key
            .iter()
            .map(|column| (outline.equality(&column.name), column))
    };
    let key: Option<Vec<_>> = terms()
        .map(|(term, column)| Some((KeyPart::of(term?, column)?, column.value_type.clone())))
        .collect();
    let names_no_row = outline.relations.len() == table.partition_key.len()
        || (outline.verb == Verb::Insert && terms().all(|(term, _)| term.is_none()));
    match key {
        Some(key) => Rows::One(key),
        None if terms().any(|(term, _)| term == Some(&Term::Fresh))
            && outline.verb != Verb::Delete =>
        {
            Rows::Unshared
        }
        None if names_no_row && written.iter().any(|column| column.is_static) => Rows::Unshared,
        None => Rows::Any,
    }
}
