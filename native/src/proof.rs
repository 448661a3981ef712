//! That a frame's operations are what its commit changed, as `streams/atproto/repo/commits.py` proves.

use crate::car::Blocks;
use crate::cid::Cid;
use crate::frame::Op;
use crate::limits::{MAX_COMMIT_RECORDS_BYTES, MAX_KEY_BYTES, MAX_OPS};
use crate::require;
use crate::syntax::collection_of;
use crate::tree::partial::PartialTree;

pub struct Change<'a> {
    pub action: &'static str,
    pub path: &'a str,
    pub cid: Option<&'a Cid>,
    pub block: Option<&'a [u8]>,
}

/// With `prev_data`, undoing the changes must give that root.
/// Returns the changes, and apart from them the changed keys that are not record paths.
pub fn prove<'a>(
    blocks: Blocks<'a>,
    root: &Cid,
    ops: &[Op<'a>],
    prev_data: Option<&Cid>,
) -> Option<(Vec<Change<'a>>, Vec<&'a str>)> {
    let tree = PartialTree::load(blocks, root)?;
    let (mut changes, mut bad_paths, mut undo, mut size) = (Vec::new(), Vec::new(), Vec::new(), 0);
    for Op { action, path, cid, prev } in net_effects(ops)? {
        let (existed, unchanged) = match prev_data {
            Some(_) => (prev.is_some(), prev == cid),
            None => (action != "create", action == "create" && cid.is_none()),
        };
        if unchanged {
            continue;
        }
        require((1..=MAX_KEY_BYTES).contains(&path.len()) && tree.shows(path.as_bytes(), cid))?;
        undo.push((path.as_bytes(), prev));
        if collection_of(path).is_none() {
            bad_paths.push(path);
            continue;
        }
        let (action, block) = match cid {
            Some(cid) => (if existed { "update" } else { "create" }, Some(blocks.get(cid)?)),
            None => ("delete", None),
        };
        size += block.map_or(0, <[u8]>::len);
        changes.push(Change { action, path, cid, block });
    }
    require(size <= MAX_COMMIT_RECORDS_BYTES)?;
    if let Some(prev_data) = prev_data {
        require(tree.root_with(&undo)? == *prev_data)?;
    }
    Some((changes, bad_paths))
}

/// For each path, its first operation with its last value: a path can occur several times.
fn net_effects<'a>(ops: &[Op<'a>]) -> Option<Vec<Op<'a>>> {
    require(ops.len() <= MAX_OPS)?;
    let mut effects: Vec<Op> = Vec::with_capacity(ops.len());
    for op in ops {
        require(matches!((op.action, op.cid), ("delete", None) | ("create" | "update", Some(_))))?;
        match effects.iter_mut().find(|first| first.path == op.path) {
            Some(first) => first.cid = op.cid,
            None => effects.push(Op { ..*op }),
        }
    }
    Some(effects)
}
