//! All of a tree in key order, as `walk` in `streams/atproto/repo/mst.py` gives it.

use std::vec::IntoIter;

use super::node::{read_node, Entry, EMPTY_ROOT};
use crate::car::Blocks;
use crate::cid::Cid;
use crate::require;

/// What is left of a node on the way from the root to the next key.
struct Level {
    height: u32,
    entries: IntoIter<Entry>,
    links: IntoIter<Option<Cid>>,
}

/// A subtree that is linked twice repeats a key, so no node with entries is accepted twice.
pub struct Cursor {
    levels: Vec<Level>,
    /// The subtree that comes before the lowest level's next entry.
    below: Option<Cid>,
    last_key: Vec<u8>,
}

impl Cursor {
    pub fn new(root: Cid) -> Self {
        let below = (root != *EMPTY_ROOT).then_some(root);
        Self { levels: Vec::new(), below, last_key: Vec::new() }
    }

    /// The next key and its value. The inner `None` is the end of a sound tree.
    pub fn next(&mut self, blocks: Blocks) -> Option<Option<(Vec<u8>, Cid)>> {
        while let Some(cid) = self.below {
            let height = self.levels.last().map(|parent| parent.height - 1);
            let node = read_node(blocks.get(&cid)?, height)?;
            let mut links = node.links.into_iter();
            self.below = links.next()?;
            self.levels.push(Level {
                height: node.height,
                entries: node.entries.into_iter(),
                links,
            });
        }
        while let Some(level) = self.levels.last_mut() {
            if let Some(Entry { key, value }) = level.entries.next() {
                self.below = level.links.next()?;
                require(self.last_key < key)?;
                self.last_key.clone_from(&key);
                return Some(Some((key, value)));
            }
            self.levels.pop();
        }
        Some(None)
    }
}
