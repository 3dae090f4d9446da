//! Records a run through `tracing`, and says where its time went.
//!
//! The `layer` turns spans into a list of `record`s. A `tree` links them and finds the critical
//! path; `advice` asks `replay` what each change would save; `report` and `chart` write it out.

mod advice;
mod chart;
mod layer;
mod record;
mod replay;
mod report;
mod rows;
mod text;
mod tree;

use std::fmt;
use std::time::Duration;

use tracing::Instrument;
use tracing::Subscriber;
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;

pub use advice::{Advice, Finding};

use record::{Kind, Recording};
use tree::Tree;

/// One run's groups, members, queries and flushes, with their times.
///
/// `Display` writes a text report. Statements are recorded as written, and bound values never are.
///
/// ```
/// use query_group::Profile;
/// use tracing_subscriber::prelude::*;
///
/// # async fn checkout() {}
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// tracing_subscriber::registry().with(Profile::layer()).init();
///
/// let (_receipt, profile) = Profile::record(checkout()).await;
/// println!("{profile}");
/// assert!(profile.svg().starts_with("<svg"));
/// # }
/// ```
#[derive(Clone)]
pub struct Profile {
    recording: Recording,
}

impl Profile {
    /// The layer that [`record`](Self::record) needs in the program's subscriber.
    ///
    /// It takes only the spans under a `record`, so it can stay installed. Put level filters on the
    /// other layers, with `with_filter`: one on the whole subscriber would hide those spans from it.
    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> + Send + Sync {
        layer::new()
    }

    /// Runs a future and records what happens under it, up to a million spans. It makes no group.
    ///
    /// Without the [layer](Self::layer) the profile is empty, and its report says why. Dropping
    /// this drops the future and the recording.
    pub async fn record<F: Future>(future: F) -> (F::Output, Self) {
        let root = layer::root_span();
        let output = future.instrument(root.clone()).await;
        (
            output,
            Self {
                recording: layer::take(&root),
            },
        )
    }

    /// How long the run took.
    pub fn duration(&self) -> Duration {
        self.recording
            .records
            .first()
            .map_or(Duration::ZERO, |root| root.duration())
    }

    /// The names of the members that the end of the run waited for, in the order they started. One
    /// with no name is `member N`, by its position in its group.
    pub fn critical_path(&self) -> Vec<String> {
        let tree = Tree::new(&self.recording);
        let members = tree
            .all(Kind::Member)
            .filter(|&member| tree.is_critical(member));
        members
            .map(|member| tree[member].label().into_owned())
            .collect()
    }

    /// What might make the run shorter, best first.
    pub fn advice(&self) -> Vec<Advice> {
        advice::advise(&Tree::new(&self.recording))
    }

    /// A Gantt chart, as a self-contained SVG document.
    pub fn svg(&self) -> String {
        chart::Chart::new(&Tree::new(&self.recording)).to_string()
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        report::write(f, &Tree::new(&self.recording))
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profile")
            .field("duration", &self.duration())
            .field("spans", &self.recording.records.len())
            .finish()
    }
}
