//! Canonical DAG-CBOR without floats. Any other spelling is declined, though Python may take it.

use crate::cid::{Cid, CID_BYTES};
use crate::limits::MAX_ITEMS;
use crate::require;

pub const UNSIGNED: u8 = 0;
pub const NEGATIVE: u8 = 1;
pub const BYTES: u8 = 2;
pub const TEXT: u8 = 3;
pub const ARRAY: u8 = 4;
pub const MAP: u8 = 5;
pub const TAG: u8 = 6;
pub const SIMPLE: u8 = 7;

pub const FALSE: u64 = 20;
pub const TRUE: u64 = 21;
pub const NULL: u64 = 22;
const LINK_TAG: u64 = 42;

#[derive(Clone)]
pub struct Reader<'a> {
    rest: &'a [u8],
    items_left: usize,
}

impl<'a> Reader<'a> {
    pub fn new(data: &'a [u8]) -> Self {
        Self { rest: data, items_left: MAX_ITEMS }
    }

    pub fn end(&self) -> Option<()> {
        require(self.rest.is_empty())
    }

    /// The major type of the next value, which stays unread.
    pub fn next_major(&self) -> Option<u8> {
        Some(self.rest.first()? >> 5)
    }

    /// Pass exactly these bytes. They do not count as items.
    pub fn literal(&mut self, expected: &[u8]) -> Option<()> {
        self.rest = self.rest.strip_prefix(expected)?;
        Some(())
    }

    /// The number, length or tag that begins a value of this major type.
    pub fn head(&mut self, major: u8) -> Option<u64> {
        self.items_left = self.items_left.checked_sub(1)?;
        let first = self.take(1)?[0];
        require(first >> 5 == major)?;
        let (width, least) = match first & 31 {
            small @ 0..24 => return Some(small.into()),
            _ if major == SIMPLE => return None,
            24 => (1, 24),
            25 => (2, 1 << 8),
            26 => (4, 1 << 16),
            27 => (8, 1 << 32),
            _ => return None,
        };
        let number = self.take(width)?.iter().fold(0, |high, &low| high << 8 | u64::from(low));
        (number >= least).then_some(number)
    }

    /// The same, if it is at most `limit`.
    pub fn count(&mut self, major: u8, limit: usize) -> Option<usize> {
        usize::try_from(self.head(major)?).ok().filter(|&count| count <= limit)
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        self.string(BYTES)
    }

    pub fn text(&mut self) -> Option<&'a str> {
        std::str::from_utf8(self.string(TEXT)?).ok()
    }

    /// A map's next key. Each must sort after the `previous`, so none can be repeated.
    pub fn key(&mut self, previous: &mut Option<&'a str>) -> Option<&'a str> {
        let key = self.text()?;
        let before = previous.replace(key);
        require(before.is_none_or(|before| (before.len(), before) < (key.len(), key)))?;
        Some(key)
    }

    pub fn boolean(&mut self) -> Option<bool> {
        match self.head(SIMPLE)? {
            FALSE => Some(false),
            TRUE => Some(true),
            _ => None,
        }
    }

    /// Whoever uses the CID checks its form, but for its length.
    pub fn link(&mut self) -> Option<&'a Cid> {
        require(self.head(TAG)? == LINK_TAG)?;
        self.bytes()?.strip_prefix(b"\0")?.try_into().ok()
    }

    /// Null, or else what `read` reads.
    pub fn nullable<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        if self.next_major()? == SIMPLE {
            (self.head(SIMPLE)? == NULL).then_some(None)
        } else {
            read(self).map(Some)
        }
    }

    fn string(&mut self, major: u8) -> Option<&'a [u8]> {
        let length = self.count(major, usize::MAX)?;
        self.take(length)
    }

    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        let (taken, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        Some(taken)
    }
}

/// Write the shortest encoding of an integer or a length below 65,536.
pub fn write_head(out: &mut Vec<u8>, major: u8, number: usize) -> Option<()> {
    match u16::try_from(number).ok()?.to_be_bytes() {
        [0, small @ 0..24] => out.push(major << 5 | small),
        [0, low] => out.extend([major << 5 | 24, low]),
        [high, low] => out.extend([major << 5 | 25, high, low]),
    }
    Some(())
}

/// Write a link, or null.
pub fn write_link(out: &mut Vec<u8>, cid: Option<&Cid>) {
    match cid {
        Some(cid) => {
            out.extend([0xd8, LINK_TAG as u8, 0x58, CID_BYTES as u8 + 1, 0]);
            out.extend_from_slice(cid);
        }
        None => out.push(0xf6),
    }
}
