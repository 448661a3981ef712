//! The records of a whole export, a collection at a time. See `streams/atproto/repo/exports.py`.

use std::ops::Range;

use crate::car::Blocks;
use crate::cid::Cid;
use crate::json::write_record;
use crate::syntax::{collection_of, is_record_key};
use crate::tree::whole::Cursor;

pub struct Record {
    pub path: String,
    pub cid: Cid,
    block: Range<usize>,
}

/// Neighbouring records, each with the place of its JSON.
#[derive(Default)]
pub struct Batch {
    pub records: Vec<(Record, Range<usize>)>,
    pub json: Vec<u8>,
    /// Bytes of paths and JSON.
    pub size: usize,
    /// The record after these, if its JSON was declined.
    pub declined: Option<Record>,
}

/// It reads one record ahead, and declines a key that is no path.
pub struct Records {
    cursor: Cursor,
    next: Option<Record>,
    collection: String,
    collections_left: usize,
    /// Paths can share a block, so a small export could otherwise stand for terabytes.
    bytes_left: usize,
}

impl Records {
    pub fn new(blocks: Blocks, root: Cid, collections: usize, bytes: usize) -> Option<Self> {
        let mut records = Self {
            cursor: Cursor::new(root),
            next: None,
            collection: String::new(),
            collections_left: collections,
            bytes_left: bytes,
        };
        records.advance(blocks)?;
        Some(records)
    }

    /// That of the next record, or `None` at the end.
    pub fn collection(&self) -> Option<&str> {
        self.next.as_ref().map(|_| &self.collection[..])
    }

    /// Verify the rest of the collection.
    pub fn skip(&mut self, blocks: Blocks) -> Option<()> {
        while self.advance(blocks)? {}
        Some(())
    }

    /// Convert records until they fill `room`, one is declined, or the collection ends.
    pub fn take(&mut self, blocks: Blocks, room: usize) -> Option<Batch> {
        let mut batch = Batch::default();
        let mut more = true;
        while more && batch.size < room && batch.declined.is_none() {
            let (record, start) = (self.next.take()?, batch.json.len());
            if write_record(&blocks.data[record.block.clone()], &mut batch.json).is_some() {
                batch.size += record.path.len() + batch.json.len() - start;
                batch.records.push((record, start..batch.json.len()));
            } else {
                batch.declined = Some(record);
            }
            more = self.advance(blocks)?;
        }
        Some(batch)
    }

    /// Read the next record, and return whether there is one in the same collection.
    fn advance(&mut self, blocks: Blocks) -> Option<bool> {
        self.next = None;
        let Some((key, cid)) = self.cursor.next(blocks)? else {
            return Some(false);
        };
        let path = String::from_utf8(key).ok()?;
        let rest = path.strip_prefix(&self.collection).and_then(|rest| rest.strip_prefix('/'));
        let same = !self.collection.is_empty() && rest.is_some_and(is_record_key);
        if !same {
            collection_of(&path)?.clone_into(&mut self.collection);
            self.collections_left = self.collections_left.checked_sub(1)?;
        }
        let block = blocks.place(&cid)?;
        self.bytes_left = self.bytes_left.checked_sub(block.len())?;
        self.next = Some(Record { path, cid, block });
        Some(same)
    }
}
