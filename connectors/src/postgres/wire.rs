//! The messages of streaming replication and of `pgoutput`, version 1.

use bytes::{Buf, Bytes};
use millrace_scalar::{SqlError, SqlResult};

use super::connection::unexpected;
use crate::machine_clock;

/// From 1970 to 2000, where PostgreSQL's clock starts.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

/// A position in the write-ahead log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lsn(pub u64);

impl Lsn {
    pub fn parse(text: &str) -> SqlResult<Self> {
        let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
        let parsed = text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
        parsed.map(Self).ok_or_else(|| unexpected("a position"))
    }
}

impl std::fmt::Display for Lsn {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Cell {
    Null,
    /// A value in TOAST storage that an update left as it was.
    Unchanged,
    Text(Bytes),
}

pub(super) type Tuple = Vec<Cell>;

/// A column's type, as `pg_attribute` has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TypeId {
    pub oid: u32,
    pub modifier: i32,
}

pub(super) struct Attribute {
    pub name: String,
    pub ty: TypeId,
    /// Whether it is part of the replica identity.
    pub identifies: bool,
}

pub(super) enum Message {
    /// Every transaction that committed before this position has been sent.
    Keepalive {
        position: Lsn,
        wants_reply: bool,
    },
    Begin,
    Commit {
        end: Lsn,
        time: i64,
    },
    /// Describes the tuples that follow for a table.
    Relation {
        table: u32,
        attributes: Vec<Attribute>,
    },
    /// An insert, an update or a delete. An update that keeps its key has no old tuple, unless the identity is full.
    Row {
        table: u32,
        is_insert: bool,
        old: Option<Tuple>,
        new: Option<Tuple>,
    },
    Truncate {
        tables: Vec<u32>,
    },
    Other,
}

impl Message {
    pub fn parse(data: Bytes) -> SqlResult<Self> {
        let mut cursor = Cursor(data);
        if cursor.u8()? == b'k' {
            let (position, _clock) = (Lsn(cursor.u64()?), cursor.u64()?);
            return Ok(Self::Keepalive { position, wants_reply: cursor.u8()? != 0 });
        }
        // Two positions and the clock.
        cursor.take(24)?;
        Ok(match cursor.u8()? {
            b'B' => Self::Begin,
            b'C' => {
                let (_flags, _start) = (cursor.u8()?, cursor.u64()?);
                Self::Commit { end: Lsn(cursor.u64()?), time: (cursor.u64()? as i64).saturating_add(EPOCH_MICROS) }
            }
            b'R' => {
                let (table, _schema, _name, _identity) = (cursor.u32()?, cursor.name()?, cursor.name()?, cursor.u8()?);
                Self::Relation { table, attributes: cursor.list(Cursor::attribute)? }
            }
            tag @ (b'I' | b'U' | b'D') => {
                let (table, mut old, mut new) = (cursor.u32()?, None, None);
                while cursor.0.has_remaining() {
                    let side = if cursor.u8()? == b'N' { &mut new } else { &mut old };
                    *side = Some(cursor.list(Cursor::cell)?);
                }
                Self::Row { table, is_insert: tag == b'I', old, new }
            }
            b'T' => {
                let (count, _options) = (cursor.u32()?, cursor.u8()?);
                Self::Truncate { tables: (0..count).map(|_| cursor.u32()).collect::<SqlResult<_>>()? }
            }
            _ => Self::Other,
        })
    }
}

/// Tells the server what has arrived, and what it need never send again.
pub(super) fn status_update(received: Lsn, durable: Lsn, wants_reply: bool) -> Vec<u8> {
    let fields = [received.0, durable.0, durable.0, (machine_clock() - EPOCH_MICROS) as u64];
    [b'r'].into_iter().chain(fields.into_iter().flat_map(u64::to_be_bytes)).chain([wants_reply.into()]).collect()
}

pub(super) struct Cursor(pub Bytes);

impl Cursor {
    pub fn u32(&mut self) -> SqlResult<u32> {
        self.0.try_get_u32().map_err(short)
    }

    pub fn data_row(&mut self) -> SqlResult<Tuple> {
        self.list(|cursor| match cursor.u32()? {
            u32::MAX => Ok(Cell::Null),
            length => cursor.take(length as usize).map(Cell::Text),
        })
    }

    fn u8(&mut self) -> SqlResult<u8> {
        self.0.try_get_u8().map_err(short)
    }

    fn u64(&mut self) -> SqlResult<u64> {
        self.0.try_get_u64().map_err(short)
    }

    fn take(&mut self, length: usize) -> SqlResult<Bytes> {
        if length <= self.0.len() { Ok(self.0.split_to(length)) } else { Err(short(())) }
    }

    fn name(&mut self) -> SqlResult<String> {
        let length = memchr::memchr(0, &self.0).ok_or_else(|| short(()))?;
        Ok(String::from_utf8_lossy(&self.take(length + 1)?[..length]).into_owned())
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> SqlResult<T>) -> SqlResult<Vec<T>> {
        let count = self.0.try_get_u16().map_err(short)?;
        let mut items = Vec::with_capacity(count.into());
        for _ in 0..count {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn attribute(&mut self) -> SqlResult<Attribute> {
        let (flags, name) = (self.u8()?, self.name()?);
        Ok(Attribute {
            name,
            ty: TypeId { oid: self.u32()?, modifier: self.u32()? as i32 },
            identifies: flags & 1 != 0,
        })
    }

    fn cell(&mut self) -> SqlResult<Cell> {
        match self.u8()? {
            b'n' => Ok(Cell::Null),
            b'u' => Ok(Cell::Unchanged),
            _ => self.u32().and_then(|length| self.take(length as usize)).map(Cell::Text),
        }
    }
}

fn short<T>(_: T) -> SqlError {
    unexpected("a message")
}
