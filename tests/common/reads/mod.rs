//! The proof of fused reads: generated schemas, statements and values give a group what they give
//! the plain driver. It runs on any keyspace, so on any cluster.

pub(crate) mod answer;
mod select;
mod table;
mod types;

use futures::future::join_all;
use query_group::{Client, grouped};
use rand::Rng;
use rand::seq::IndexedRandom;
use scylla::statement::Consistency;
use scylla::statement::unprepared::Statement;
use testkit::{Keyspace, Seed, cases};

use self::answer::{through_driver, through_group};
use self::select::Select;
use self::table::Table;

/// Statements whose calls meet in one flush.
const STATEMENTS_PER_FLUSH: usize = 3;

/// Compares rows, their order, columns and errors over `flushes` flushes, and asserts that reads
/// fused. `TEST_SCALE` repeats that on other schemas.
pub(crate) async fn reads_equal_the_plain_drivers(
    keyspace: &Keyspace,
    levels: &[Consistency],
    flushes: usize,
) {
    let seed = Seed::from_env();
    let rng = &mut seed.rng();
    let (plain, tap) = (keyspace.session().await, keyspace.tap().await);
    plain.query_unpaged(types::USER_TYPE, ()).await.unwrap();
    let (mut statements, mut fused, mut with_rows) = (0, 0, 0);
    for round in 0..cases(1) {
        let mut tables = Table::generate_all(rng);
        let viewed = tables.iter().rposition(Table::can_have_view);
        let mut removals = Vec::new();
        for (index, table) in tables.iter_mut().enumerate() {
            let view = (viewed == Some(index)).then(|| format!("{}_view", table.name));
            let view_definition = view.as_ref().map(|view| table.view_definition(view));
            for definition in [table.definition()].into_iter().chain(view_definition) {
                plain
                    .query_unpaged(&*definition, ())
                    .await
                    .expect(&definition);
            }
            table.fill(&plain, rng).await;
            removals.extend(
                view.iter()
                    .map(|view| format!("DROP MATERIALIZED VIEW {view}")),
            );
            removals.push(format!("DROP TABLE {}", table.name));
            // From here on it is read through its view.
            table.name = view.unwrap_or(table.name.clone());
        }
        let db = Client::new(tap.session().await);
        for _ in 0..flushes {
            let chosen: Vec<_> = tables.choose_multiple(rng, STATEMENTS_PER_FLUSH).collect();
            let generate = |table| {
                let select = Select::generate(table, keyspace.name(), rng);
                // Small pages cut fused reads short.
                let page_size = if rng.random_bool(0.2) {
                    rng.random_range(1..120)
                } else {
                    5000
                };
                let mut statement = Statement::new(&select.text).with_page_size(page_size);
                statement.set_consistency(*levels.choose(rng).unwrap());
                (table, statement, select.calls(rng))
            };
            let work: Vec<_> = chosen.into_iter().map(generate).collect();
            let ours = work
                .iter()
                .map(|(_, statement, calls)| through_group(&db, statement, calls));
            let ours = grouped(join_all(ours)).await;
            let sent = tap.take_requests();
            for ((table, statement, calls), ours) in work.iter().zip(ours) {
                let expected = through_driver(&plain, statement, calls).await;
                for ((ours, expected), values) in ours.iter().zip(&expected).zip(calls) {
                    assert_eq!(
                        ours,
                        expected,
                        "{}\n{}\n{values:?}\namong {calls:?}",
                        table.definition(),
                        statement.contents
                    );
                }
                let is_form = |text: &str| text.contains(&table.name) && text.contains(" IN ?");
                statements += 1;
                fused += usize::from(sent.iter().any(|sent| is_form(sent.text())));
                with_rows += usize::from(ours.iter().flatten().any(|found| !found.rows.is_empty()));
            }
        }
        // This also takes their statements out of the server's small cache.
        for removal in removals.into_iter().filter(|_| round + 1 < cases(1)) {
            plain.query_unpaged(removal, ()).await.unwrap();
        }
        let stats = db.stats();
        println!("{statements} statements, {fused} fused, {with_rows} with rows; {stats:?}");
        assert!(
            stats.requests + stats.reads_merged < stats.queries,
            "fusing saved nothing: {stats:?}"
        );
    }
    assert!(
        fused * 4 > statements,
        "only {fused} of {statements} statements fused"
    );
    assert!(
        with_rows * 2 > statements,
        "only {with_rows} of {statements} statements found rows"
    );
}
