//! The prepared statements.

use scylla::statement::prepared::PreparedStatement;

use super::{Catalog, Result};

/// A receipt names hundreds of tasks, and a parked entry leads to a payload.
const RECEIPTS_PER_PAGE: i32 = 4;
const PARKED_PER_PAGE: i32 = 256;

macro_rules! statements {
    ($($name:ident: $text:literal,)*) => {
        pub(super) struct Statements {
            $(pub(super) $name: PreparedStatement,)*
        }

        impl Statements {
            async fn prepare_all(catalog: &Catalog) -> Result<Self> {
                let ($($name,)*) = futures::try_join!($(Box::pin(prepare(catalog, $text)),)*)?;
                Ok(Self { $($name,)* })
            }
        }
    };
}

statements! {
    read_task: "SELECT task, writetime(task) FROM {ks}.schedule_tasks WHERE {task}",
    write_task: "UPDATE {ks}.schedule_tasks USING TIMESTAMP ? SET task = ?, copies = copies + ? \
        WHERE {task}",
    read_stamp: "SELECT writetime(task) FROM {ks}.schedule_tasks WHERE {task}",
    mark_cancelled: "UPDATE {ks}.schedule_tasks USING TIMESTAMP ? AND TTL ? SET task = ? \
        WHERE {task}",
    delete_task: "DELETE FROM {ks}.schedule_tasks USING TIMESTAMP ? WHERE {task}",

    read_copies: "SELECT task.version, copies FROM {ks}.schedule_tasks WHERE {task}",
    read_task_and_copies: "SELECT task, writetime(task), copies FROM {ks}.schedule_tasks \
        WHERE {task}",
    unlist_copies: "DELETE copies FROM {ks}.schedule_tasks USING TIMESTAMP ? WHERE {task}",
    write_copy: "UPDATE {ks}.schedule_index USING TIMESTAMP ? SET copy = ? \
        WHERE {bucket} AND at = ? AND tag = ?",

    write_hint: "INSERT INTO {ks}.schedule_index (schedule, shard, bucket, at, tag, id, retry) \
        VALUES (?, ?, ?, ?, ?, ?, ?)",
    read_index: "SELECT at, tag, id, retry FROM {ks}.schedule_index WHERE {page}",
    read_index_with_copies: "SELECT at, tag, id, retry, copy FROM {ks}.schedule_index WHERE {page}",
    probe_index: "SELECT at FROM {ks}.schedule_index WHERE {bucket} LIMIT ?",
    delete_index: "DELETE FROM {ks}.schedule_index WHERE {bucket}",

    write_receipt: "INSERT INTO {ks}.schedule_receipts \
        (schedule, shard, bucket, at, tag, receipt, settled, tasks, detours) \
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
    find_receipt: "SELECT tasks FROM {ks}.schedule_receipts \
        WHERE {bucket} AND (at, tag) >= (?, ?) LIMIT 1",
    read_settled: "SELECT settled FROM {ks}.schedule_receipts WHERE {bucket} LIMIT 1",
    read_receipts: "SELECT tasks, detours FROM {ks}.schedule_receipts WHERE {bucket}",
    delete_receipts: "DELETE FROM {ks}.schedule_receipts WHERE {bucket}",

    read_detour: "SELECT step, phase, failures, error FROM {ks}.schedule_detours \
        WHERE version = ? AND due = ?",
    write_detour: "INSERT INTO {ks}.schedule_detours (version, due, step, phase, failures, error) \
        VALUES (?, ?, ?, ?, ?, ?) USING TIMESTAMP ?",
    delete_detour: "DELETE FROM {ks}.schedule_detours USING TIMESTAMP ? \
        WHERE version = ? AND due = ?",

    write_parked: "INSERT INTO {ks}.schedule_parked \
        (schedule, shard, bucket, version, due, step, id) VALUES (?, ?, ?, ?, ?, ?, ?)",
    read_parked: "SELECT version, due, step, id FROM {ks}.schedule_parked WHERE {bucket}",
    probe_parked: "SELECT step FROM {ks}.schedule_parked WHERE {bucket} LIMIT ?",
    delete_parked: "DELETE FROM {ks}.schedule_parked WHERE {bucket}",

    read_marks: "SELECT closed, done, swept, reviewed FROM {ks}.schedule_shards WHERE {shard}",
    mark_closed: "UPDATE {ks}.schedule_shards USING TIMESTAMP ? SET closed = ? WHERE {shard}",
    mark_done: "UPDATE {ks}.schedule_shards USING TIMESTAMP ? SET done = ? WHERE {shard}",
    mark_swept: "UPDATE {ks}.schedule_shards USING TIMESTAMP ? SET swept = ? WHERE {shard}",
    mark_reviewed: "UPDATE {ks}.schedule_shards USING TIMESTAMP ? SET reviewed = ? WHERE {shard}",
    claim: "UPDATE {ks}.schedule_shards USING TTL ? SET owner = ? WHERE {shard} \
        IF owner IN (null, ?)",
    release: "DELETE owner FROM {ks}.schedule_shards WHERE {shard} IF owner = ?",

    join: "INSERT INTO {ks}.schedule_runners (schedule, runner) VALUES (?, ?) USING TTL ?",
    leave: "DELETE FROM {ks}.schedule_runners WHERE schedule = ? AND runner = ?",
    read_runners: "SELECT runner FROM {ks}.schedule_runners WHERE schedule = ?",
}

impl Statements {
    pub(super) async fn prepare(catalog: &Catalog) -> Result<Self> {
        let mut all = Box::pin(Self::prepare_all(catalog)).await?;
        all.read_receipts.set_page_size(RECEIPTS_PER_PAGE);
        all.read_parked.set_page_size(PARKED_PER_PAGE);
        Ok(all)
    }
}

async fn prepare(catalog: &Catalog, text: &str) -> Result<PreparedStatement> {
    let text = text
        .replace("{task}", "schedule = ? AND id = ?")
        .replace(
            "{page}",
            "{bucket} AND (at, tag) > (?, ?) AND (at) <= (?) LIMIT ?",
        )
        .replace("{bucket}", "{shard} AND bucket = ?")
        .replace("{shard}", "schedule = ? AND shard = ?");
    let session = catalog.db.session();
    let mut prepared = session.prepare(catalog.statement(&text)).await?;
    // The columns of a conditional write's result depend on its outcome.
    prepared.set_use_cached_result_metadata(text.starts_with("SELECT"));
    Ok(prepared)
}
