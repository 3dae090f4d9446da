//! The spans of queries and requests, with OpenTelemetry's field names. Values are never recorded.

use scylla::statement::Consistency;
use tracing::field::Empty;
use tracing::{Span, debug_span};

use super::request::{Kind, Request};
use super::{Ask, Work};
use crate::Error;
use crate::group::TARGET;

const SYSTEM: &str = "cassandra";

/// A child of the caller's span.
pub(crate) fn query(text: &str) -> Span {
    debug_span!(
        target: TARGET,
        "query",
        db.system.name = SYSTEM,
        db.query.text = text,
        unfused = Empty,
        fired = Empty,
        "error.type" = Empty,
        otel.status_code = Empty,
    )
}

/// A root, as it has many callers. It follows from each of their queries.
pub(super) fn request(request: &Request) -> Span {
    let mut queries = request
        .calls
        .iter()
        .filter_map(|call| call.ask.span.as_deref())
        .peekable();
    // Under the callers' subscriber, which need not be the global one.
    let create = |first: &&Span| {
        first.with_subscriber(|(_, subscriber)| {
            tracing::dispatcher::with_default(subscriber, || describe(request))
        })
    };
    let Some(span) = queries.peek().and_then(create) else {
        return Span::none();
    };
    queries.for_each(|query| _ = span.follows_from(query));
    span
}

fn describe(request: &Request) -> Span {
    let first: &Ask = &request.calls[0].ask;
    let known = first.prepared().map(|statement| &statement.known);
    let table = known.and_then(|known| known.table.as_ref());
    let (text, batch_size) = match (
        request.kind,
        &first.work,
        known.and_then(|known| known.read_shape()),
    ) {
        (Kind::Batch(_), ..) => (Work::BATCH_TEXT, Some(request.calls.len())),
        (Kind::Fused(form), _, Some(shape)) => (shape.forms[form].text.as_str(), None),
        (_, Work::Batch(user), _) => (Work::BATCH_TEXT, Some(user.values.len())),
        (_, work, _) => (work.text(), None),
    };
    debug_span!(
        target: TARGET,
        parent: None,
        "request",
        otel.kind = "client",
        db.system.name = SYSTEM,
        db.namespace = table.map(|table| table.ks_name()),
        db.collection.name = table.map(|table| table.table_name()),
        db.query.text = text,
        db.operation.batch.size = batch_size,
        cassandra.consistency.level = level(request.calls[0].settings.consistency),
        queries = request.calls.len(),
        "error.type" = Empty,
        otel.status_code = Empty,
    )
}

/// As OpenTelemetry spells it.
fn level(consistency: Consistency) -> &'static str {
    match consistency {
        Consistency::Any => "any",
        Consistency::One => "one",
        Consistency::Two => "two",
        Consistency::Three => "three",
        Consistency::Quorum => "quorum",
        Consistency::All => "all",
        Consistency::LocalQuorum => "local_quorum",
        Consistency::EachQuorum => "each_quorum",
        Consistency::LocalOne => "local_one",
        Consistency::Serial => "serial",
        Consistency::LocalSerial => "local_serial",
    }
}

pub(crate) fn record_failure(span: &Span, error: &Error) {
    if !span.is_disabled() {
        span.record("error.type", error.without_values());
        span.record("otel.status_code", "error");
    }
}
