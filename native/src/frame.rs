//! A `#commit` frame that has only the fields of the lexicon, as `streams/atproto/frames.py` reads it.

use crate::cbor::{Reader, ARRAY, MAP, UNSIGNED};
use crate::cid::Cid;
use crate::limits::{MAX_FRAME_BYTES, MAX_INTEGER, MAX_OPS};
use crate::require;
use crate::syntax::{is_did, is_tid};

const MAX_TIME_BYTES: usize = 100; // Python cuts a longer one short

pub struct Op<'a> {
    pub action: &'a str,
    pub path: &'a str,
    pub cid: Option<&'a Cid>,
    pub prev: Option<&'a Cid>,
}

pub struct CommitFrame<'a> {
    pub did: &'a str,
    pub seq: u64,
    pub time: &'a str,
    pub rev: &'a str,
    pub since: Option<&'a str>,
    pub commit: &'a Cid,
    pub prev_data: Option<&'a Cid>,
    pub too_big: bool,
    pub blocks: &'a [u8],
    pub ops: Vec<Op<'a>>,
}

pub fn read_commit_frame(raw: &[u8]) -> Option<CommitFrame<'_>> {
    require(raw.len() <= MAX_FRAME_BYTES)?;
    let mut reader = Reader::new(raw);
    reader.literal(b"\xa2\x61t\x67#commit\x62op\x01")?;
    let (mut did, mut seq, mut time, mut rev, mut since) = (None, None, None, None, None);
    let (mut commit, mut prev_data, mut blocks, mut ops) = (None, None, None, None);
    let (mut too_big, mut previous) = (false, None);
    for _ in 0..reader.head(MAP)? {
        match reader.key(&mut previous)? {
            "repo" => did = Some(reader.text()?),
            "seq" => seq = Some(reader.head(UNSIGNED)?),
            "time" => time = Some(reader.text()?),
            "rev" => rev = Some(read_tid(&mut reader)?),
            "since" => since = reader.nullable(read_tid)?,
            "commit" => commit = Some(reader.link()?),
            "prevData" => prev_data = reader.nullable(Reader::link)?,
            "tooBig" => too_big = reader.boolean()?,
            "blocks" => blocks = Some(reader.bytes()?),
            "ops" => ops = Some(read_ops(&mut reader)?),
            "prev" => _ = reader.nullable(Reader::link)?,
            "rebase" => _ = reader.boolean()?,
            "blobs" => (0..reader.head(ARRAY)?).try_for_each(|_| reader.link().map(drop))?,
            _ => return None,
        }
    }
    reader.end()?;
    Some(CommitFrame {
        did: did.filter(|did| is_did(did))?,
        seq: seq.filter(|seq| (1..=MAX_INTEGER).contains(seq))?,
        time: time.filter(|time| time.len() <= MAX_TIME_BYTES)?,
        rev: rev?,
        since,
        commit: commit?,
        prev_data,
        too_big,
        blocks: blocks?,
        ops: ops?,
    })
}

fn read_ops<'a>(reader: &mut Reader<'a>) -> Option<Vec<Op<'a>>> {
    (0..reader.count(ARRAY, MAX_OPS)?).map(|_| read_op(reader)).collect()
}

fn read_op<'a>(reader: &mut Reader<'a>) -> Option<Op<'a>> {
    let (mut action, mut path, mut cid, mut prev, mut previous) = (None, None, None, None, None);
    for _ in 0..reader.head(MAP)? {
        match reader.key(&mut previous)? {
            "action" => action = Some(reader.text()?),
            "path" => path = Some(reader.text()?),
            "cid" => cid = reader.nullable(Reader::link)?,
            "prev" => prev = reader.nullable(Reader::link)?,
            _ => return None,
        }
    }
    Some(Op { action: action?, path: path?, cid, prev })
}

fn read_tid<'a>(reader: &mut Reader<'a>) -> Option<&'a str> {
    reader.text().filter(|text| is_tid(text))
}
