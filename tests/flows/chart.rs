use query_group::{Flow, Profile, QueryGroup};

use crate::recording::{checkout, record, work};

/// A chart's labels, and the classes of its shapes. Parsing it proves that it is well formed.
fn parts(profile: &Profile) -> (Vec<String>, Vec<String>) {
    let svg = profile.svg();
    let document = roxmltree::Document::parse(&svg).unwrap();
    let (mut labels, mut shapes) = (Vec::new(), Vec::new());
    for element in document.descendants().filter(roxmltree::Node::is_element) {
        match element.tag_name().name() {
            "text" => labels.extend(element.text().map(String::from)),
            "path" => shapes.extend(element.attribute("class").map(String::from)),
            other => assert!(
                ["svg", "style", "rect", "g", "title"].contains(&other),
                "<{other}>"
            ),
        }
    }
    (labels, shapes)
}

#[tokio::test(start_paused = true)]
async fn a_small_chart_shows_every_member_and_dependency() {
    let (labels, shapes) = parts(&record(checkout().run()).await);
    for name in ["checkout", "load", "price", "stock", "bill", "audit"] {
        assert!(labels.contains(&name.into()), "{name}");
    }
    // The legend has one of each, and the flow itself is critical.
    let count = |class| shapes.iter().filter(|shape| *shape == class).count() - 1;
    assert_eq!(
        (count("critical"), count("member"), count("link")),
        (4, 2, 4)
    );
}

#[tokio::test(start_paused = true)]
async fn a_large_run_fits_a_page_and_names_its_longest_member() {
    for (members, limit) in [(1000, 8), (1000, 1000), (20_000, 20_000)] {
        let mut flow = Flow::new(limit);
        flow.extend((1..members).map(|index| work(1 + index % 7)));
        flow.add(work(500)).name("the long one");
        let profile = record(flow.run()).await;
        let (labels, _) = parts(&profile);
        assert!(labels.contains(&"the long one".into()));
        assert!(labels.contains(&format!("{} other members", members - 19)));
        assert!(labels.len() < 80 && profile.svg().len() < 100_000);
        assert!(profile.to_string().lines().count() < 40);
    }
}

#[tokio::test(start_paused = true)]
async fn names_stay_text() {
    let long = "語".repeat(5000);
    for (name, shown) in [
        ("</text><script>&amp;]]>\"'", "</text><script>&amp;]]>\"'"),
        ("two\r\n\tlines", "two lines"),
        (
            "\u{1b}[2J\0\u{202e}\u{ffff}",
            r"\u{1b}[2J\u{0}\u{202e}\u{ffff}",
        ),
        (&long, &long[..30]),
    ] {
        let mut flow = Flow::new(1);
        let first = flow.add(work(5)).name(name).id();
        flow.add(async {
            let mut group = QueryGroup::named(name);
            group.add(work(5));
            group.try_run().await.map(drop)
        })
        .after(first);
        let profile = record(flow.run()).await;
        let (labels, _) = parts(&profile);
        assert_eq!(
            labels
                .iter()
                .filter(|label| label.starts_with(shown))
                .count(),
            2,
            "{labels:?}"
        );
        assert!(labels.iter().all(|label| label.chars().count() < 60));
        let report = profile.to_string();
        assert!(report.contains(shown) && !report.chars().any(|c| c.is_control() && c != '\n'));
    }
}
