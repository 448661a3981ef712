//! The nodes that a commit carries. This follows `PartialTree` in `streams/atproto/repo/mst.py`
//! step by step, since the order of the steps decides which nodes must be at hand.

use std::collections::HashSet;
use std::mem::take;

use super::node::{encode_node, key_height, read_node, Entry, StoredNode, EMPTY_ROOT};
use crate::car::Blocks;
use crate::cid::{cid_of, Cid};
use crate::require;

#[derive(Default)]
enum Subtree {
    #[default]
    Empty,
    Absent(Cid),
    Present(Node),
}

struct Node {
    entries: Vec<Entry>,
    children: Vec<Subtree>,
    /// Known until the node is opened for a change.
    cid: Option<Cid>,
}

pub struct PartialTree {
    root: Subtree,
    height: u32,
}

impl PartialTree {
    /// The nodes under `root` that are among `blocks`, checked against every invariant.
    pub fn load(blocks: Blocks, root: &Cid) -> Option<Self> {
        if *root == *EMPTY_ROOT {
            return Some(Self { root: Subtree::Empty, height: 0 });
        }
        let mut loader = Loader { blocks, seen: HashSet::with_capacity(16) };
        let (root, height) = loader.load(root, None, &[], None)?;
        Some(Self { root, height })
    }

    /// Whether the tree proves that `key` has this value, or has none.
    pub fn shows(&self, key: &[u8], value: Option<&Cid>) -> bool {
        let mut subtree = &self.root;
        while let Subtree::Present(node) = subtree {
            match search(&node.entries, key) {
                Ok(index) => return value == Some(&node.entries[index].value),
                Err(index) => subtree = &node.children[index],
            }
        }
        matches!(subtree, Subtree::Empty) && value.is_none()
    }

    /// The root that the tree would have with these values set, and the `None`s removed.
    pub fn root_with(self, edits: &[(&[u8], Option<&Cid>)]) -> Option<Cid> {
        let Self { mut root, mut height } = self;
        let mut removals = Vec::new();
        for &(key, value) in edits {
            let level = key_height(key);
            let Some(value) = value else {
                removals.push((level, key));
                continue;
            };
            while height < level {
                (root, height) = (subtree_of(Vec::new(), vec![root]), height + 1);
            }
            root = put(root, height - level, key, value)?;
        }
        removals.sort_by_key(|&(level, _)| level);
        for (_, key) in removals {
            root = remove(root, key)?;
        }
        let mut top = &root;
        while let Subtree::Present(node) = top {
            if !node.entries.is_empty() {
                break;
            }
            top = &node.children[0];
        }
        Some(link_to(top)?.unwrap_or(*EMPTY_ROOT))
    }
}

/// Whether any key begins with `prefix`, in a tree that `load` has accepted.
/// `None` means that only an absent node could tell.
pub fn has_prefix(blocks: Blocks, root: &Cid, prefix: &[u8]) -> Option<bool> {
    let (mut next, mut height) = ((*root != *EMPTY_ROOT).then_some(*root), None);
    while let Some(cid) = next {
        let node = read_node(blocks.get(&cid)?, height)?;
        let (Ok(index) | Err(index)) = search(&node.entries, prefix);
        if node.entries.get(index).is_some_and(|entry| entry.key.starts_with(prefix)) {
            return Some(true);
        }
        (next, height) = (node.links[index], node.height.checked_sub(1));
    }
    Some(false)
}

struct Loader<'a> {
    blocks: Blocks<'a>,
    seen: HashSet<Cid>,
}

impl Loader<'_> {
    /// Load a node whose keys must lie between `low` and `high`, and all at hand below it.
    fn load(
        &mut self,
        cid: &Cid,
        height: Option<u32>,
        low: &[u8],
        high: Option<&[u8]>,
    ) -> Option<(Subtree, u32)> {
        let Some(block) = self.blocks.get(cid) else {
            return Some((Subtree::Absent(*cid), 0));
        };
        require(self.seen.insert(*cid))?;
        let StoredNode { height, entries, links } = read_node(block, height)?;
        if let (Some(first), Some(last)) = (entries.first(), entries.last()) {
            require(low < &first.key[..] && high.is_none_or(|high| &last.key[..] < high))?;
        }
        let mut children = Vec::with_capacity(links.len());
        let mut above = low;
        for (index, link) in links.iter().enumerate() {
            let key = entries.get(index).map(|entry| &entry.key[..]);
            children.push(match link {
                Some(link) => self.load(link, Some(height - 1), above, key.or(high))?.0,
                None => Subtree::Empty,
            });
            above = key.unwrap_or(above);
        }
        Some((Subtree::Present(Node { entries, children, cid: Some(*cid) }), height))
    }
}

/// Set `key`, which belongs `depth` levels below the top of `subtree`.
fn put(subtree: Subtree, depth: u32, key: &[u8], value: &Cid) -> Option<Subtree> {
    let (mut entries, mut children) = open(subtree)?;
    match search(&entries, key) {
        Ok(index) | Err(index) if depth > 0 => {
            children[index] = put(take(&mut children[index]), depth - 1, key, value)?;
        }
        Ok(index) => entries[index].value = *value,
        Err(index) => {
            let (left, right) = split(take(&mut children[index]), key)?;
            entries.insert(index, Entry { key: key.to_vec(), value: *value });
            children[index] = left;
            children.insert(index + 1, right);
        }
    }
    Some(subtree_of(entries, children))
}

fn split(subtree: Subtree, key: &[u8]) -> Option<(Subtree, Subtree)> {
    if let Subtree::Empty = subtree {
        return Some((Subtree::Empty, Subtree::Empty));
    }
    let (mut entries, mut children) = open(subtree)?;
    let (Ok(index) | Err(index)) = search(&entries, key);
    let (right_entries, mut right_children) = (entries.split_off(index), children.split_off(index));
    let (left, right) = split(take(&mut right_children[0]), key)?;
    children.push(left);
    right_children[0] = right;
    Some((subtree_of(entries, children), subtree_of(right_entries, right_children)))
}

fn remove(subtree: Subtree, key: &[u8]) -> Option<Subtree> {
    if let Subtree::Empty = subtree {
        return Some(subtree);
    }
    let (mut entries, mut children) = open(subtree)?;
    match search(&entries, key) {
        Ok(index) => {
            entries.remove(index);
            let right = children.remove(index + 1);
            children[index] = join(take(&mut children[index]), right)?;
        }
        Err(index) => children[index] = remove(take(&mut children[index]), key)?,
    }
    Some(subtree_of(entries, children))
}

fn join(left: Subtree, right: Subtree) -> Option<Subtree> {
    let (left, right) = match (left, right) {
        (Subtree::Empty, other) | (other, Subtree::Empty) => return Some(other),
        both => both,
    };
    let (mut entries, mut children) = open(left)?;
    let (right_entries, mut right_children) = open(right)?;
    right_children[0] = join(children.pop()?, take(&mut right_children[0]))?;
    entries.extend(right_entries);
    children.extend(right_children);
    Some(subtree_of(entries, children))
}

fn link_to(subtree: &Subtree) -> Option<Option<Cid>> {
    Some(match subtree {
        Subtree::Empty => None,
        Subtree::Absent(cid) | Subtree::Present(Node { cid: Some(cid), .. }) => Some(*cid),
        Subtree::Present(node) => {
            let links = node.children.iter().map(link_to).collect::<Option<Vec<_>>>()?;
            Some(cid_of(&encode_node(&node.entries, &links)?))
        }
    })
}

fn open(subtree: Subtree) -> Option<(Vec<Entry>, Vec<Subtree>)> {
    match subtree {
        Subtree::Empty => Some((Vec::new(), vec![Subtree::Empty])),
        Subtree::Absent(_) => None,
        Subtree::Present(node) => Some((node.entries, node.children)),
    }
}

fn subtree_of(entries: Vec<Entry>, children: Vec<Subtree>) -> Subtree {
    match children[..] {
        [Subtree::Empty] => Subtree::Empty,
        _ => Subtree::Present(Node { entries, children, cid: None }),
    }
}

fn search(entries: &[Entry], key: &[u8]) -> Result<usize, usize> {
    entries.binary_search_by(|entry| entry.key[..].cmp(key))
}
