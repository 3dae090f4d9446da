//! Answers as bytes, so that the client's and the plain driver's can be compared.

use futures::future::join_all;
use query_group::{Client, Error, Rows, grouped};
use scylla::client::session::Session;
use scylla::deserialize::row::ColumnIterator;
use scylla::errors::{DeserializationError, ExecutionError, PrepareError, SerializationError};
use scylla::frame::response::result::{ColumnSpec, ColumnType};
use scylla::serialize::row::SerializeRow;
use scylla::serialize::value::SerializeValue;
use scylla::serialize::writers::{CellWriter, WrittenCellProof};
use scylla::statement::unprepared::Statement;

/// A value that is bound as it is, whatever its marker's type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cell {
    Null,
    Unset,
    Bytes(Vec<u8>),
}

impl SerializeValue for Cell {
    fn serialize<'b>(
        &self,
        _: &ColumnType,
        writer: CellWriter<'b>,
    ) -> Result<WrittenCellProof<'b>, SerializationError> {
        match self {
            Self::Null => Ok(writer.set_null()),
            Self::Unset => Ok(writer.set_unset()),
            Self::Bytes(bytes) => writer.set_value(bytes).map_err(SerializationError::new),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Found {
    pub(crate) columns: Vec<ColumnSpec<'static>>,
    pub(crate) rows: Vec<Vec<Cell>>,
}

/// Rows, or the text of the driver's error.
pub(crate) type Answer = Result<Found, String>;

fn found<'a>(
    columns: &[ColumnSpec],
    rows: impl Iterator<Item = Result<ColumnIterator<'a, 'a>, DeserializationError>>,
) -> Found {
    let cells = |row: ColumnIterator| {
        let slices = row.map(|column| column.unwrap().slice);
        slices
            .map(|slice| slice.map_or(Cell::Null, |slice| Cell::Bytes(slice.as_slice().to_vec())))
            .collect()
    };
    Found {
        columns: columns
            .iter()
            .map(|spec| spec.clone().into_owned())
            .collect(),
        rows: rows.map(|row| cells(row.unwrap())).collect(),
    }
}

pub(crate) fn answer_of(result: Result<Rows, Error>) -> Answer {
    let rows = result.map_err(|error| error.driver().expect("a driver's error").to_string())?;
    Ok(found(rows.column_specs().as_slice(), rows.rows().unwrap()))
}

/// Runs the calls in one group.
pub(crate) async fn through_group(
    db: &Client,
    statement: &Statement,
    calls: &[impl SerializeRow],
) -> Vec<Answer> {
    let call =
        async |values| until_prepared(async || answer_of(db.query(statement, values).await)).await;
    grouped(join_all(calls.iter().map(call))).await
}

/// Runs each call by itself, unpaged.
pub(crate) async fn through_driver(
    session: &Session,
    statement: &Statement,
    calls: &[impl SerializeRow],
) -> Vec<Answer> {
    let prepared = match session.prepare(statement.clone()).await {
        Ok(prepared) => prepared,
        Err(PrepareError::AllAttemptsFailed { first_attempt }) => {
            return vec![
                Err(ExecutionError::LastAttemptError(first_attempt).to_string());
                calls.len()
            ];
        }
        Err(error) => panic!("{error}"),
    };
    let attempt = &async |values| {
        let result = session.execute_unpaged(&prepared, values).await;
        let rows = result
            .map_err(|error| error.to_string())?
            .into_rows_result()
            .unwrap();
        Ok(found(rows.column_specs().as_slice(), rows.rows().unwrap()))
    };
    join_all(
        calls
            .iter()
            .map(|values| until_prepared(async move || attempt(values).await)),
    )
    .await
}

/// The driver prepares a forgotten statement again once, and a server whose cache is full may
/// forget it again at once.
async fn until_prepared(call: impl AsyncFn() -> Answer) -> Answer {
    for _ in 0..20 {
        match call().await {
            Err(error) if error.contains("that is not prepared") => {}
            answer => return answer,
        }
    }
    panic!("the server keeps forgetting the statement");
}
