//! The Gantt chart.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::time::Duration;

use super::record::Kind;
use super::report::summary;
use super::rows::{Row, Rows};
use super::text::{Count, Time, xml};
use super::tree::Tree;

// In pixels. The width is about that of a README's column.
const WIDTH: f64 = 960.0;
const MARGIN: f64 = 16.0;
const PLOT_LEFT: f64 = 400.0;
const PLOT_WIDTH: f64 = WIDTH - PLOT_LEFT - 2.0 * MARGIN;
const PLOT_TOP: f64 = 62.0;
const ROW: f64 = 20.0;
const INDENT: f64 = 12.0;
/// The width of a character of the labels' font, and the room for a row's time.
const CHARACTER: f64 = 6.7;
const TIME_WIDTH: f64 = 62.0;
/// Deeper rows are not indented further, or nothing would be left of their labels.
const MAX_INDENTS: usize = 12;
/// Members with no row of their own share lanes, in at most this height.
const LANES_HEIGHT: f64 = 200.0;
/// Bars that begin closer than this are drawn as one, which also bounds the size of the file.
const RESOLUTION: f64 = 2.0;
/// Enough of a statement for its tooltip.
const MAX_TOOLTIP: usize = 1000;

/// It paints its own background, so it is legible on any page, and follows a dark theme if told of one.
const STYLE: &str = "\
.page{fill:#fff;stroke:#d0d7de}text{fill:#1f2328;font:11px ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace}\
.heading{font-size:13px;font-weight:bold}.dim{fill:#59636e}.end{text-anchor:end}.middle{text-anchor:middle}\
.grid{stroke:#e4e8ec}.member{fill:#6ea8dc}.critical{fill:#d9480f}.flush{fill:#7d8590}\
.link{fill:none;stroke:#1f2328}.queue{stroke-dasharray:2 2}.head{fill:#1f2328}\
@media(prefers-color-scheme:dark){.page{fill:#0d1117;stroke:#3d444d}text,.head{fill:#e6edf3}.dim{fill:#9198a1}\
.grid{stroke:#262c36}.member{fill:#3f7cb8}.critical{fill:#ff8a4c}.link{stroke:#e6edf3}}";

pub(super) struct Chart<'a> {
    tree: &'a Tree<'a>,
    rows: Vec<Row<'a>>,
    lanes: Vec<Vec<usize>>,
    length: Duration,
}

impl<'a> Chart<'a> {
    pub(super) fn new(tree: &'a Tree<'a>) -> Self {
        let Rows {
            mut rows,
            other_members,
        } = Rows::choose(tree);
        let flushes = Vec::from_iter(tree.all(Kind::Flush));
        if !flushes.is_empty() {
            rows.push(Row {
                depth: 0,
                label: "flush".into(),
                records: flushes,
            });
        }
        let length = tree
            .recording
            .records
            .first()
            .map_or(Duration::ZERO, |run| run.end);
        Self {
            tree,
            rows,
            lanes: pack(tree, other_members),
            length: length.max(Duration::from_micros(10)),
        }
    }

    fn x(&self, time: Duration) -> f64 {
        PLOT_LEFT + PLOT_WIDTH * time.div_duration_f64(self.length).min(1.0)
    }

    fn lane_height(&self) -> f64 {
        (LANES_HEIGHT / self.lanes.len() as f64)
            .floor()
            .min(ROW / 2.0)
    }

    /// Grid lines at a round interval that gives four to eight of them.
    fn axis(&self, f: &mut fmt::Formatter<'_>, bottom: f64) -> fmt::Result {
        let round = (0..).flat_map(|power| {
            [1, 2, 5].map(|digit| Duration::from_micros(digit * 10_u64.pow(power)))
        });
        let step = { round }
            .find(|&step| step * 8 > self.length)
            .unwrap_or(self.length);
        for time in (0..)
            .map(|tick| step * tick)
            .take_while(|&time| time <= self.length)
        {
            let (x, label) = (
                self.x(time),
                if time.is_zero() {
                    "0".into()
                } else {
                    Time(time).to_string()
                },
            );
            writeln!(
                f,
                r#"<path class="grid" d="M{x:.1} {}V{bottom}"/>"#,
                PLOT_TOP - 4.0
            )?;
            text(f, "dim middle", x, PLOT_TOP - 9.0, &label)?;
        }
        Ok(())
    }

    fn row(&self, f: &mut fmt::Formatter<'_>, row: &Row<'_>, top: f64) -> fmt::Result {
        let left = MARGIN + INDENT * row.depth.min(MAX_INDENTS) as f64;
        let columns = ((PLOT_LEFT - TIME_WIDTH - left) / CHARACTER) as usize - 2;
        let label = match row.records.len() {
            1 => row.label.to_string(),
            count => format!("{count} × {}", row.label),
        };
        let (class, height) = match self.tree[row.records[0]].kind {
            Kind::Member => ("", 12.0),
            Kind::Group | Kind::Run => ("", 3.0),
            Kind::Query | Kind::Flush => ("dim", 6.0),
        };
        writeln!(f, "<g><title>{}</title>", xml(&label, MAX_TOOLTIP))?;
        text(f, class, left, top + 14.0, &xml(&label, columns))?;
        text(
            f,
            "dim end",
            PLOT_LEFT - 10.0,
            top + 14.0,
            &Time(row.busy(self.tree)).to_string(),
        )?;
        self.bars(f, &row.records, top + (ROW - height) / 2.0, height)?;
        writeln!(f, "</g>")
    }

    /// Draws records on one line, the critical ones over the rest.
    fn bars(
        &self,
        f: &mut fmt::Formatter<'_>,
        records: &[usize],
        y: f64,
        height: f64,
    ) -> fmt::Result {
        let class = |record: usize| match self.tree[record].kind {
            Kind::Flush => "flush",
            _ if self.tree.is_critical(record) => "critical",
            _ => "member",
        };
        for drawn in ["flush", "member", "critical"] {
            let mut bars = Vec::<(f64, f64)>::new();
            for &record in records.iter().filter(|&&record| class(record) == drawn) {
                let (start, end) = (
                    self.x(self.tree[record].start),
                    self.x(self.tree[record].end),
                );
                match bars.last_mut() {
                    Some(last)
                        if start < last.0 + RESOLUTION || end <= last.1 && start < last.1 =>
                    {
                        last.1 = last.1.max(end)
                    }
                    _ => bars.push((start, end)),
                }
            }
            if bars.is_empty() {
                continue;
            }
            write!(f, r#"<path class="{drawn}" d=""#)?;
            for (start, end) in bars {
                // A pixel short, so that bars in a row can be counted.
                let width = (end - start - 1.0).max(1.0);
                write!(f, "M{start:.1} {y}h{width:.1}v{height}h-{width:.1}z")?;
            }
            writeln!(f, r#""/>"#)?;
        }
        Ok(())
    }

    /// Arrows to each member from its dependencies, and, on the critical path, from the member
    /// whose slot or resource it waited for.
    fn links(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tree = self.tree;
        let members = self
            .rows
            .iter()
            .enumerate()
            .map(|(row, Row { records, .. })| (row, records[0]));
        let members =
            Vec::from_iter(members.filter(|&(_, member)| tree[member].scheduled.is_some()));
        for &(to_row, to) in &members {
            let dependencies = Vec::from_iter(tree.dependencies(to));
            for &(from_row, from) in &members {
                let class = match dependencies.contains(&from) {
                    true => "link",
                    false if tree.is_critical(to) && tree.waited_for(to) == Some(from) => {
                        "link queue"
                    }
                    false => continue,
                };
                // Rows are in the order they began, so every arrow points down.
                let (x0, y0) = (self.x(tree[from].end) - 1.0, row_top(from_row) + ROW / 2.0);
                let (x1, y1) = (self.x(tree[to].start) + 3.0, row_top(to_row) + 4.0);
                writeln!(
                    f,
                    r#"<path class="{class}" d="M{x0:.1} {y0}H{x1:.1}V{}"/>"#,
                    y1 - 4.0
                )?;
                writeln!(f, r#"<path class="head" d="M{x1:.1} {y1}l-3 -5h6z"/>"#)?;
            }
        }
        Ok(())
    }

    fn lanes(&self, f: &mut fmt::Formatter<'_>, top: f64) -> fmt::Result {
        let count = self.lanes.iter().map(Vec::len).sum();
        text(
            f,
            "",
            MARGIN,
            top + 10.0,
            &Count(count, "other member", "other members").to_string(),
        )?;
        let height = self.lane_height();
        for (lane, members) in self.lanes.iter().enumerate() {
            self.bars(
                f,
                members,
                top + height * lane as f64,
                (height - 2.0).max(1.0),
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for Chart<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lanes_top = row_top(self.rows.len()) + 6.0;
        let bottom = lanes_top + self.lane_height() * self.lanes.len() as f64;
        let height = bottom + 42.0;
        write!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" "#
        )?;
        writeln!(
            f,
            r#"viewBox="0 0 {WIDTH} {height}" role="img"><style>{STYLE}</style>"#
        )?;
        writeln!(
            f,
            r#"<rect class="page" x=".5" y=".5" width="{}" height="{}" rx="6"/>"#,
            WIDTH - 1.0,
            height - 1.0
        )?;
        text(f, "heading", MARGIN, 26.0, &summary(self.tree))?;
        self.axis(f, bottom)?;
        for (number, row) in self.rows.iter().enumerate() {
            self.row(f, row, row_top(number))?;
        }
        self.links(f)?;
        if !self.lanes.is_empty() {
            self.lanes(f, lanes_top)?;
        }
        legend(f, bottom + 22.0)?;
        writeln!(f, "</svg>")
    }
}

fn row_top(row: usize) -> f64 {
    PLOT_TOP + ROW * row as f64
}

/// `content` must be escaped already.
fn text(f: &mut fmt::Formatter<'_>, class: &str, x: f64, y: f64, content: &str) -> fmt::Result {
    writeln!(
        f,
        r#"<text class="{class}" x="{x:.1}" y="{y}">{content}</text>"#
    )
}

fn legend(f: &mut fmt::Formatter<'_>, y: f64) -> fmt::Result {
    let (bar, line) = ("m0 -5h20v10h-20z", "h20");
    let mut x = MARGIN;
    for (class, shape, meaning) in [
        ("critical", bar, "on the critical path"),
        ("member", bar, "off it"),
        ("link", line, "dependency"),
        ("link queue", line, "waited for a slot or resource"),
    ] {
        writeln!(f, r#"<path class="{class}" d="M{x:.1} {y}{shape}"/>"#)?;
        text(f, "dim", x + 26.0, y + 4.0, meaning)?;
        x += 50.0 + CHARACTER * meaning.len() as f64;
    }
    Ok(())
}

/// Puts members, given in the order they began, in as few lanes as keep them apart: a flow's lanes
/// are its slots. If there would be more lanes than pixels, neighbouring lanes share one.
fn pack(tree: &Tree<'_>, members: Vec<usize>) -> Vec<Vec<usize>> {
    let mut ends = BinaryHeap::<Reverse<(Duration, usize)>>::new();
    let mut place = |member: usize| {
        let free = ends
            .peek()
            .is_some_and(|Reverse((end, _))| *end < tree[member].start);
        let lane = if free && let Some(Reverse((_, lane))) = ends.pop() {
            lane
        } else {
            ends.len()
        };
        ends.push(Reverse((tree[member].end, lane)));
        (lane, member)
    };
    let placed = Vec::from_iter(members.into_iter().map(&mut place));
    let mut lanes = vec![Vec::new(); ends.len().min(LANES_HEIGHT as usize)];
    let shown = lanes.len();
    for (lane, member) in placed {
        lanes[lane * shown / ends.len()].push(member);
    }
    lanes
}
