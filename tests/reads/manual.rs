//! `explain`, and the tables of `docs/fusion.md`.

use query_group::{Explanation, Reason};

use crate::fixture::{NAME_OF, Rig, keyspace};

const PAGE: &str = include_str!("../../docs/fusion.md");

/// The cells of each row that has a statement, in the section with this heading.
fn rows_under(heading: &str) -> Vec<Vec<&'static str>> {
    let (_, section) = PAGE.split_once(&format!("\n## {heading}\n")).unwrap();
    let lines = section.split("\n## ").next().unwrap().lines();
    let rows = lines.filter(|line| line.starts_with('|') && line.contains("`SELECT "));
    rows.map(|row| {
        row.split('|')
            .skip(1)
            .map(|cell| cell.trim().trim_matches('`'))
            .collect()
    })
    .collect()
}

#[tokio::test]
async fn what_the_manual_says_fuses_has_that_form() {
    let (rig, rows) = (Rig::new().await, rows_under("What fuses"));
    assert!(rows.len() > 10);
    for row in rows {
        let explanation = rig.db.explain(row[1]).await.unwrap();
        let ends_so = |form: &String| {
            form.replace('"', "")
                .ends_with(&format!("WHERE {}", row[2]))
        };
        assert!(
            matches!(&explanation, Explanation::Fused { forms } if forms.iter().any(ends_so)),
            "{row:?}: {explanation}"
        );
    }
}

#[tokio::test]
async fn what_the_manual_says_is_sent_as_written_has_that_reason() {
    let (rig, rows) = (Rig::new().await, rows_under("What is sent as written"));
    assert!(rows.len() > 10);
    for row in rows {
        assert_eq!(
            format!("{:?}", rig.db.explain(row[1]).await.unwrap()),
            format!("AsWritten({})", row[0]),
            "{row:?}"
        );
    }
}

#[tokio::test]
async fn explain_prepares_and_runs_nothing() {
    let Rig { db, tap, .. } = &Rig::new().await;
    let form = format!(
        r#"SELECT name, "id" FROM "{}"."heroes" WHERE "id" IN ? LIMIT ?"#,
        keyspace().await.name()
    );
    assert_eq!(
        db.explain(NAME_OF).await.unwrap().to_string(),
        format!("fused as: {form}")
    );
    assert_eq!(
        db.explain("SELECT name FROM heroes WHERE id = 1")
            .await
            .unwrap()
            .to_string(),
        "sent as written: no key column is bound by itself as `= ?`; bind the part that varies that way"
    );
    assert_eq!(
        db.explain("DELETE FROM notes WHERE id = ?").await.unwrap(),
        Explanation::Batched {
            across_partitions: true
        }
    );
    assert_eq!(
        db.explain("TRUNCATE notes").await.unwrap(),
        Explanation::AsWritten(Reason::Kind)
    );
    assert!(
        db.explain("SELECT age FROM heroes")
            .await
            .unwrap_err()
            .to_string()
            .contains("age")
    );
    assert!(tap.take_requests().is_empty());
}
