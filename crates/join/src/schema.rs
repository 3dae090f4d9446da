//! What the server says of a table, and whether two tables are stored in the same order.

use std::time::Duration;

use query_group::Client;
use scylla::errors::{DbError, ExecutionError, PrepareError, RequestAttemptError};
use scylla::frame::response::result::ColumnType;
use scylla::routing::partitioner::PartitionerName;
use scylla::statement::prepared::PreparedStatement;

use crate::Error;
use crate::name::{Name, TableName};

/// Read from the server, as the driver's copy lags other clients' DDL and can be switched off.
pub(crate) struct Schema {
    pub(crate) name: TableName,
    /// The columns of each key are in that key's order.
    columns: Vec<Column>,
    key_types: Vec<ColumnType<'static>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Column {
    position: i32,
    name: Name,
    kind: String,
    cql_type: String,
}

impl Schema {
    pub(crate) async fn read(db: &Client, name: &TableName) -> Result<Self, Error> {
        // The server finds the keyspace: the session keeps its name as typed, in whatever case.
        let everything = prepare(db, format!("SELECT * FROM {}", name.quoted())).await;
        let everything = everything.map_err(|cause| unreadable(name, cause))?;
        let specs = everything
            .get_current_result_set_col_specs()
            .get()
            .as_slice()
            .to_vec();
        let keyspace = specs.first().map_or("", |spec| spec.table_spec().ks_name());
        let name = TableName {
            keyspace: Some(Name(keyspace.to_owned())),
            table: name.table.clone(),
        };
        check_partitioner(db, &name, &everything).await?;

        let columns = columns(db, keyspace, &name.table.0)
            .await
            .map_err(Error::Prepare)?;
        let mut schema = Self {
            name,
            columns,
            key_types: Vec::new(),
        };
        // `*` starts with the partition key.
        let key = specs.iter().take(schema.partition_key().count());
        schema.key_types = key.map(|spec| spec.typ().clone()).collect();
        if schema.key_types.is_empty() {
            let reason = "it is not a stored table".to_owned();
            return Err(Error::NoTable {
                table: schema.name.to_string(),
                reason,
            });
        }
        Ok(schema)
    }

    fn of_kind(&self, kind: &'static str) -> impl Iterator<Item = &Column> {
        self.columns
            .iter()
            .filter(move |column| column.kind == kind)
    }

    pub(crate) fn partition_key(&self) -> impl Iterator<Item = &Name> {
        self.of_kind("partition_key").map(|column| &column.name)
    }

    pub(crate) fn first_clustering(&self) -> Option<&Name> {
        self.of_kind("clustering").map(|column| &column.name).next()
    }

    pub(crate) fn check_columns(&self, wanted: &[Name]) -> Result<(), Error> {
        let names = || self.columns.iter().map(|column| &column.name);
        match wanted
            .iter()
            .find(|&wanted| names().all(|name| name != wanted))
        {
            Some(unknown) => Err(Error::NoColumn {
                table: self.name.to_string(),
                column: unknown.to_string(),
                columns: names().map(Name::to_string).collect(),
            }),
            None => Ok(()),
        }
    }

    /// Refuses a child table unless equal keys have equal bytes, and so equal tokens, in both.
    pub(crate) fn check_child(&self, child: &Self) -> Result<(), Error> {
        let is_shared = |name| child.partition_key().any(|other| other == name);
        let difference = if self.key_types.len() != child.key_types.len() {
            "have different numbers of columns"
        } else if self.key_types != child.key_types {
            "differ in type"
        } else if self.partition_key().ne(child.partition_key())
            && self.partition_key().all(is_shared)
        {
            "have the same columns in a different order"
        } else {
            return Ok(());
        };
        Err(Error::KeysDiffer {
            parent: self.describe_key(),
            child: child.describe_key(),
            difference,
        })
    }

    fn describe_key(&self) -> String {
        let key = self.of_kind("partition_key");
        let key: Vec<_> = key
            .map(|column| format!("{} {}", column.name, column.cql_type))
            .collect();
        format!("{} ({})", self.name, key.join(", "))
    }
}

async fn columns(
    db: &Client,
    keyspace: &str,
    table: &str,
) -> Result<Vec<Column>, query_group::Error> {
    const COLUMNS: &str = "SELECT position, column_name, kind, type FROM system_schema.columns \
                           WHERE keyspace_name = ? AND table_name = ?";
    let mut columns = Vec::new();
    for row in db.query(COLUMNS, (keyspace, table)).await?.rows()? {
        let (position, name, kind, cql_type) = row?;
        columns.push(Column {
            position,
            name: Name(name),
            kind,
            cql_type,
        });
    }
    columns.sort();
    Ok(columns)
}

/// The driver's own `prepare` has no timeout.
pub(crate) async fn prepare(
    db: &Client,
    text: String,
) -> Result<PreparedStatement, ExecutionError> {
    let session = db.session();
    let profile = session.get_default_execution_profile_handle().to_profile();
    let limit = profile.get_request_timeout().unwrap_or(Duration::MAX);
    let prepared = tokio::time::timeout(limit, session.prepare(text)).await;
    Ok(prepared.map_err(|_| ExecutionError::RequestTimeout(limit))??)
}

fn unreadable(table: &TableName, cause: ExecutionError) -> Error {
    match cause {
        ExecutionError::PrepareError(PrepareError::AllAttemptsFailed {
            first_attempt: RequestAttemptError::DbError(DbError::Invalid, reason),
        }) => Error::NoTable {
            table: table.to_string(),
            reason,
        },
        other => Error::prepare(other),
    }
}

/// The driver takes a partitioner it does not know for Murmur3, so the server is asked too.
async fn check_partitioner(
    db: &Client,
    table: &TableName,
    read: &PreparedStatement,
) -> Result<(), Error> {
    let partitioner = match read.get_partitioner_name() {
        PartitionerName::Murmur3 => {
            let local = db.query(
                "SELECT partitioner FROM system.local WHERE key = 'local'",
                (),
            );
            let rows = local.await.map_err(Error::Prepare)?;
            rows.single_row::<(String,)>().map_err(Error::prepare)?.0
        }
        other => format!("{other:?}"),
    };
    if partitioner.ends_with("Murmur3Partitioner") {
        Ok(())
    } else {
        Err(Error::Partitioner {
            table: table.to_string(),
            partitioner,
        })
    }
}
