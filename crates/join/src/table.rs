//! One side of a join, as the user names it.

use std::fmt;
use std::marker::PhantomData;

use query_group::Client;
use scylla::deserialize::row::DeserializeRow;

use crate::Error;
use crate::name::{Name, TableName};
use crate::page::Layout;
use crate::scan::{PageOptions, Scan};
use crate::schema::{self, Schema};

/// A row type that borrows nothing from its page: a tuple, or a struct that derives `DeserializeRow`.
pub trait OwnedRow:
    for<'frame, 'specs> DeserializeRow<'frame, 'specs> + Send + Sync + 'static
{
}

impl<R> OwnedRow for R where
    R: for<'frame, 'specs> DeserializeRow<'frame, 'specs> + Send + Sync + 'static
{
}

/// A table or materialized view, the columns wanted from it, and the type `R` of their rows.
#[must_use]
pub struct Table<R> {
    name: String,
    columns: Vec<String>,
    skips_static_only: bool,
    row: PhantomData<fn() -> R>,
}

impl<R: OwnedRow> Table<R> {
    /// Names are written as in CQL: their case counts only inside double quotes, and a table
    /// without a keyspace is in the session's. The partition key need not be among the columns.
    pub fn new(
        name: impl Into<String>,
        columns: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let columns = columns.into_iter().map(Into::into).collect();
        Self {
            name: name.into(),
            columns,
            skips_static_only: false,
            row: PhantomData,
        }
    }

    /// Treats a partition that holds only static values as absent. Otherwise it is one row whose
    /// clustering and regular columns are null, as it is in a lookup.
    pub fn skip_static_only(mut self) -> Self {
        self.skips_static_only = true;
        self
    }

    pub(crate) async fn prepare(
        &self,
        db: &Client,
        options: PageOptions,
    ) -> Result<(Schema, Scan), Error> {
        let name = TableName::parse(&self.name)?;
        let wanted = self.columns.iter().map(|column| Name::column(column));
        let wanted = wanted.collect::<Result<Vec<_>, _>>()?;
        let schema = Schema::read(db, &name).await?;
        schema.check_columns(&wanted)?;
        let (text, layout) = self.select(&schema, wanted);
        let statement = schema::prepare(db, text).await.map_err(Error::prepare)?;
        let scan = Scan::new::<R>(
            db.clone(),
            schema.name.to_string(),
            statement,
            layout,
            options,
        )?;
        Ok((schema, scan))
    }

    /// The statement that reads one segment: the columns wanted, then those only the merge needs.
    fn select(&self, schema: &Schema, mut selected: Vec<Name>) -> (String, Layout) {
        let wanted = selected.len();
        let mut place = |name: &Name| {
            selected
                .iter()
                .position(|other| other == name)
                .unwrap_or_else(|| {
                    selected.push(name.clone());
                    selected.len() - 1
                })
        };
        let key = schema.partition_key().map(&mut place).collect();
        let row_marker = schema
            .first_clustering()
            .filter(|_| self.skips_static_only)
            .map(place);

        let token = format!("token({})", quoted_list(schema.partition_key()));
        let (columns, table) = (quoted_list(selected.iter()), schema.name.quoted());
        let text = format!("SELECT {columns} FROM {table} WHERE {token} > ? AND {token} <= ?");
        (
            text,
            Layout {
                wanted,
                key,
                row_marker,
            },
        )
    }
}

fn quoted_list<'a>(names: impl Iterator<Item = &'a Name>) -> String {
    names.map(Name::quoted).collect::<Vec<_>>().join(", ")
}

impl<R> Clone for Table<R> {
    fn clone(&self) -> Self {
        Self {
            name: self.name.clone(),
            columns: self.columns.clone(),
            ..*self
        }
    }
}

impl<R> fmt::Debug for Table<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table")
            .field("name", &self.name)
            .field("columns", &self.columns)
            .finish_non_exhaustive()
    }
}
