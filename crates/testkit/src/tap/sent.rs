//! Request frames of protocol v4, decoded.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use bytes::{Buf, Bytes};
use scylla::statement::Consistency;

/// The text of each prepared statement's id.
pub(super) type Texts = HashMap<Bytes, Arc<str>>;

/// What kind of frame was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// PREPARE.
    Prepare,
    /// QUERY: a statement given as text.
    Query,
    /// EXECUTE: a prepared statement.
    Execute,
    /// A logged BATCH.
    LoggedBatch,
    /// An unlogged BATCH.
    UnloggedBatch,
    /// A counter BATCH.
    CounterBatch,
}

/// A bound value, as on the wire.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Value {
    /// Null.
    Null,
    /// Not set.
    Unset,
    /// A serialised value.
    Bytes(Bytes),
}

impl Value {
    /// The serialised value. Panics on null and unset.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            other => panic!("the value is {other:?}"),
        }
    }

    /// The value as an `int`.
    pub fn int(&self) -> i32 {
        i32::from_be_bytes(self.bytes().try_into().expect("an int"))
    }

    /// The value as a `bigint`.
    pub fn bigint(&self) -> i64 {
        i64::from_be_bytes(self.bytes().try_into().expect("a bigint"))
    }

    /// The value as `text`.
    pub fn text(&self) -> &str {
        std::str::from_utf8(self.bytes()).expect("text")
    }

    /// The elements of a list, such as the keys of `IN ?`.
    pub fn list(&self) -> Vec<Value> {
        let mut list = Bytes::copy_from_slice(self.bytes());
        (0..list.get_i32()).map(|_| value(&mut list)).collect()
    }
}

/// A statement within a frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SentStatement {
    /// Its text. Empty if it was not prepared through this tap.
    pub text: Arc<str>,
    /// Its values.
    pub values: Vec<Value>,
}

/// A frame that the driver sent.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sent {
    /// The number of the node that it went to.
    pub node: usize,
    /// When the tap saw it.
    pub at: Instant,
    /// What kind of frame it is.
    pub kind: Kind,
    /// The members of a batch, or the one statement of another frame.
    pub statements: Vec<SentStatement>,
    /// Its consistency level; `None` for a PREPARE.
    pub consistency: Option<Consistency>,
    /// Its serial consistency level.
    pub serial_consistency: Option<Consistency>,
    /// Its page size.
    pub page_size: Option<i32>,
    /// Whether it asks for a page after the first.
    pub has_paging_state: bool,
    /// The timestamp that the client set.
    pub timestamp: Option<i64>,
    /// The size of its body.
    pub bytes: usize,
}

impl Sent {
    /// The text of the first statement.
    pub fn text(&self) -> &str {
        &self.statements[0].text
    }

    /// The values of the first statement.
    pub fn values(&self) -> &[Value] {
        &self.statements[0].values
    }

    /// Whether this is a BATCH of any type.
    pub fn is_batch(&self) -> bool {
        !matches!(self.kind, Kind::Prepare | Kind::Query | Kind::Execute)
    }

    /// Decodes a frame that carries statements.
    pub(super) fn decode(node: usize, opcode: u8, mut body: Bytes, texts: &Texts) -> Option<Self> {
        let (bytes, body) = (body.len(), &mut body);
        let kind = match opcode {
            0x07 => Kind::Query,
            0x09 => Kind::Prepare,
            0x0A => Kind::Execute,
            0x0D => {
                let kinds = [Kind::LoggedBatch, Kind::UnloggedBatch, Kind::CounterBatch];
                kinds[usize::from(body.get_u8())]
            }
            _ => return None,
        };
        let mut sent = Self {
            node,
            at: Instant::now(),
            kind,
            statements: Vec::new(),
            consistency: None,
            serial_consistency: None,
            page_size: None,
            has_paging_state: false,
            timestamp: None,
            bytes,
        };
        if sent.is_batch() {
            for _ in 0..body.get_u16() {
                let text = text(body.get_u8() == 1, body, texts);
                let values = values(body);
                sent.statements.push(SentStatement { text, values });
            }
        } else {
            let (text, values) = (text(kind == Kind::Execute, body, texts), Vec::new());
            sent.statements.push(SentStatement { text, values });
        }
        if kind != Kind::Prepare {
            sent.decode_parameters(body);
        }
        Some(sent)
    }

    fn decode_parameters(&mut self, body: &mut Bytes) {
        self.consistency = body.get_u16().try_into().ok();
        let flags = body.get_u8();
        if flags & 0x01 != 0 {
            self.statements[0].values = values(body);
        }
        self.page_size = (flags & 0x04 != 0).then(|| body.get_i32());
        self.has_paging_state = flags & 0x08 != 0 && value(body) != Value::Null;
        if flags & 0x10 != 0 {
            self.serial_consistency = body.get_u16().try_into().ok();
        }
        self.timestamp = (flags & 0x20 != 0).then(|| body.get_i64());
    }
}

pub(super) fn prepared_id(body: &mut Bytes) -> Bytes {
    let length = body.get_u16();
    body.split_to(length.into())
}

fn text(prepared: bool, body: &mut Bytes, texts: &Texts) -> Arc<str> {
    if prepared {
        texts.get(&prepared_id(body)).cloned().unwrap_or_default()
    } else {
        value(body).text().into()
    }
}

fn values(body: &mut Bytes) -> Vec<Value> {
    (0..body.get_u16()).map(|_| value(body)).collect()
}

fn value(body: &mut Bytes) -> Value {
    match body.get_i32() {
        -2 => Value::Unset,
        ..0 => Value::Null,
        length => Value::Bytes(body.split_to(length as usize)),
    }
}
