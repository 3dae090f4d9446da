//! When bytes identify a key: servers compare values, and we compare their encodings.

use std::net::Ipv6Addr;

use super::cells;
use super::lex::unquote;

/// A CQL type, as far as its encoding matters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ValueType {
    /// A whole number of this many bytes, timestamps included.
    Integer(usize),
    /// A date or a time, of this many bytes.
    Fixed(usize),
    Float(usize),
    Text,
    Blob,
    Uuid,
    Boolean,
    Varint,
    Inet,
    Tuple(Vec<ValueType>),
    List(Box<ValueType>),
    /// A set or a map, which the server sorts when it is bound.
    Sorted,
    /// A user-defined type, which is laid out as a tuple.
    Fields(Vec<ValueType>),
    /// This many numbers, with no lengths between them.
    Vector(Box<ValueType>, usize),
    /// Equal values may differ in bytes, as the decimals 1.0 and 1.00 do.
    Ambiguous,
}

impl ValueType {
    /// Whether [`Self::is_canonical`] holds for ordinary values.
    pub(super) fn has_canonical_form(&self) -> bool {
        match self {
            Self::Sorted | Self::Ambiguous => false,
            Self::Tuple(parts) | Self::Fields(parts) => parts.iter().all(Self::has_canonical_form),
            Self::List(element) => element.has_canonical_form(),
            _ => true,
        }
    }

    /// Whether the server hashes a partition key of this type as it was bound.
    pub(super) fn keeps_its_bytes(&self) -> bool {
        match self {
            Self::Sorted => false,
            Self::Tuple(parts) | Self::Fields(parts) => parts.iter().all(Self::keeps_its_bytes),
            Self::List(element) => element.keeps_its_bytes(),
            _ => true,
        }
    }

    /// Whether no other canonical bytes equal this value, and `IN ?` encodes it back as it is.
    pub(crate) fn is_canonical(&self, bytes: &[u8]) -> bool {
        let holds = |part: &Self, cell| cells::content(cell).is_some_and(|c| part.is_canonical(c));
        match self {
            Self::Integer(width) | Self::Fixed(width) => bytes.len() == *width,
            Self::Float(width) => bytes.len() == *width && is_ordinary_float(bytes),
            Self::Text | Self::Blob => !bytes.is_empty(),
            Self::Uuid => bytes.len() == 16,
            Self::Boolean => matches!(bytes, [0 | 1]),
            Self::Varint => !matches!(bytes, [] | [0, 0..0x80, ..] | [0xff, 0x80..=0xff, ..]),
            Self::Inet => match <[u8; 16]>::try_from(bytes) {
                Ok(octets) => Ipv6Addr::from(octets).to_ipv4_mapped().is_none(),
                Err(_) => bytes.len() == 4,
            },
            Self::Tuple(parts) | Self::Fields(parts) => cells::exactly(bytes, parts.len())
                .is_some_and(|cells| {
                    parts
                        .iter()
                        .zip(cells)
                        .all(|(part, cell)| holds(part, cell))
                }),
            Self::List(element) => bytes
                .split_first_chunk()
                .and_then(|(count, rest)| cells::exactly(rest, u32::from_be_bytes(*count) as usize))
                .is_some_and(|mut cells| cells.all(|cell| holds(element, cell))),
            Self::Vector(element, count) => {
                matches!(**element, Self::Integer(width) | Self::Float(width)
                    if bytes.len() == width * count && bytes.chunks(width).all(|number| element.is_canonical(number)))
            }
            Self::Sorted | Self::Ambiguous => false,
        }
    }

    /// The bytes of a literal, for the types whose literals have one plain reading.
    pub(super) fn encode(&self, literal: &str) -> Option<Vec<u8>> {
        match self {
            Self::Integer(width) => {
                Some(literal.parse::<i64>().ok()?.to_be_bytes()[8 - width..].to_vec())
            }
            Self::Text => {
                let inner = literal.strip_prefix('\'')?.strip_suffix('\'')?;
                // A quote that is not doubled means an expression, such as 'a' + 'b'.
                let is_one_string = !inner.replace("''", "").contains('\'');
                unquote(literal, "'")
                    .filter(|_| is_one_string)
                    .map(String::into_bytes)
            }
            Self::Uuid => Some(uuid::Uuid::try_parse(literal).ok()?.as_bytes().to_vec()),
            Self::Boolean => Some(vec![
                literal.to_ascii_lowercase().parse::<bool>().ok()?.into(),
            ]),
            _ => None,
        }
    }
}

/// NaN has many encodings, and servers may take a negative zero for zero.
fn is_ordinary_float(bytes: &[u8]) -> bool {
    let single = bytes
        .try_into()
        .map(|bytes| f32::from_be_bytes(bytes).into());
    let value = single.or(bytes.try_into().map(f64::from_be_bytes));
    value.is_ok_and(|value: f64| !value.is_nan() && value.to_bits() != (-0f64).to_bits())
}
