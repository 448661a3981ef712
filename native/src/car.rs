//! The blocks of a CAR, each hashed before anything reads it, and left where they are.

use std::collections::HashMap;
use std::ops::Range;

use crate::cid::{names_a_block, sha256, Cid, CID_BYTES};
use crate::limits::MAX_BLOCK_BYTES;
use crate::require;

/// Where each block is. The default hasher is salted, so collisions cannot be prepared.
pub type Index = HashMap<Cid, Range<u32>>;

const USUAL_BLOCK_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub struct Blocks<'a> {
    pub data: &'a [u8],
    pub index: &'a Index,
}

impl<'a> Blocks<'a> {
    pub fn get(self, cid: &Cid) -> Option<&'a [u8]> {
        self.data.get(self.place(cid)?)
    }

    pub fn place(self, cid: &Cid) -> Option<Range<usize>> {
        self.index.get(cid).map(|place| place.start as usize..place.end as usize)
    }
}

/// Check the hash of every block from `position` on.
pub fn index_blocks(data: &[u8], mut position: usize) -> Option<Index> {
    let mut index = Index::with_capacity(data.len() / USUAL_BLOCK_BYTES);
    while position < data.len() {
        let section = extent(data, position)?;
        let (cid, block) = data.get(section.clone())?.split_first_chunk::<CID_BYTES>()?;
        require(names_a_block(cid) && cid[4..] == sha256(block))?;
        let start = u32::try_from(section.start + CID_BYTES).ok()?;
        index.insert(*cid, start..u32::try_from(section.end).ok()?);
        position = section.end;
    }
    Some(index)
}

/// Read the length at `position`, and return the place of what it measures.
fn extent(data: &[u8], position: usize) -> Option<Range<usize>> {
    let mut length = 0;
    for (index, &byte) in data[position..].iter().take(4).enumerate() {
        length |= usize::from(byte & 127) << (7 * index);
        if byte < 128 {
            let start = position + index + 1;
            return (length <= MAX_BLOCK_BYTES).then_some(start..start + length);
        }
    }
    None
}
