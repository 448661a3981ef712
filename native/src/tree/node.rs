//! One node: its encoding, and the rules it must keep by itself. See `streams/atproto/repo/nodes.py`.

use std::sync::LazyLock;

use crate::cbor::{write_head, write_link, Reader, ARRAY, BYTES, UNSIGNED};
use crate::cid::{cid_of, names_a_block, sha256, Cid, CBOR_PREFIX};
use crate::limits::{MAX_KEY_BYTES, MAX_NODE_ENTRIES};
use crate::require;

pub static EMPTY_ROOT: LazyLock<Cid> = LazyLock::new(|| cid_of(b"\xa2\x61e\x80\x61l\xf6"));

pub struct Entry {
    pub key: Vec<u8>,
    pub value: Cid,
}

pub struct StoredNode {
    pub height: u32,
    pub entries: Vec<Entry>,
    /// One more than the entries: `links[i]` holds the keys just below `entries[i]`.
    pub links: Vec<Option<Cid>>,
}

/// The level of the tree at which `key` belongs; leaves are at 0. No height is over 128, which
/// bounds every recursion down a tree.
pub fn key_height(key: &[u8]) -> u32 {
    let mut zeros = 0;
    for byte in sha256(key) {
        zeros += byte.leading_zeros();
        if byte != 0 {
            break;
        }
    }
    zeros / 2
}

/// `height` is where its parent puts it, or `None` for a root, which must have entries.
pub fn read_node(block: &[u8], mut height: Option<u32>) -> Option<StoredNode> {
    let mut reader = Reader::new(block);
    reader.literal(b"\xa2\x61e")?;
    let count = reader.count(ARRAY, MAX_NODE_ENTRIES)?;
    let mut entries: Vec<Entry> = Vec::with_capacity(count);
    let mut links = Vec::with_capacity(count + 1);
    links.push(None);
    for _ in 0..count {
        reader.literal(b"\xa4\x61k")?;
        let key = read_key(&mut reader, entries.last().map_or(&[], |entry| &entry.key))?;
        let level = key_height(&key);
        require(*height.get_or_insert(level) == level)?;
        reader.literal(b"\x61t")?;
        links.push(reader.nullable(read_child)?);
        reader.literal(b"\x61v")?;
        let value = *reader.link().filter(|cid| names_a_block(cid))?;
        entries.push(Entry { key, value });
    }
    reader.literal(b"\x61l")?;
    links[0] = reader.nullable(read_child)?;
    reader.end()?;
    let height = height?;
    let has_children = links.iter().any(Option::is_some);
    require(if has_children { height > 0 } else { count > 0 })?;
    Some(StoredNode { height, entries, links })
}

fn read_key(reader: &mut Reader, previous: &[u8]) -> Option<Vec<u8>> {
    let suffix = reader.bytes()?;
    reader.literal(b"\x61p")?;
    let (shared, replaced) = previous.split_at(reader.count(UNSIGNED, previous.len())?);
    // Rising at the first byte of the suffix shows both the order and the longest prefix.
    require(suffix.first() > replaced.first() && shared.len() + suffix.len() <= MAX_KEY_BYTES)?;
    Some([shared, suffix].concat())
}

fn read_child(reader: &mut Reader) -> Option<Cid> {
    reader.link().filter(|cid| cid.starts_with(CBOR_PREFIX)).copied()
}

pub fn encode_node(entries: &[Entry], links: &[Option<Cid>]) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(160 * links.len());
    out.extend_from_slice(b"\xa2\x61e");
    write_head(&mut out, ARRAY, entries.len())?;
    let mut previous: &[u8] = &[];
    for (Entry { key, value }, link) in entries.iter().zip(&links[1..]) {
        let shared = previous.iter().zip(key).take_while(|(old, new)| old == new).count();
        out.extend_from_slice(b"\xa4\x61k");
        write_head(&mut out, BYTES, key.len() - shared)?;
        out.extend_from_slice(&key[shared..]);
        out.extend_from_slice(b"\x61p");
        write_head(&mut out, UNSIGNED, shared)?;
        out.extend_from_slice(b"\x61t");
        write_link(&mut out, link.as_ref());
        out.extend_from_slice(b"\x61v");
        write_link(&mut out, Some(value));
        previous = key;
    }
    out.extend_from_slice(b"\x61l");
    write_link(&mut out, links[0].as_ref());
    Some(out)
}
