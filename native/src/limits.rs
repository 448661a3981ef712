//! The same limits as in `streams/atproto/limits.py`.

pub const MAX_FRAME_BYTES: usize = 5 << 20;
pub const MAX_OPS: usize = 200;
pub const MAX_COMMIT_RECORDS_BYTES: usize = 16 << 20;

pub const MAX_RECORD_BYTES: usize = 1 << 20;
pub const MAX_RECORD_JSON_BYTES: usize = 2 << 20;
pub const MAX_NESTING: usize = 32;
pub const MAX_INTEGER: u64 = (1 << 53) - 1;
pub const MAX_ITEMS: usize = 1 << 17;

pub const MAX_BLOCK_BYTES: usize = 16 << 20;
pub const MAX_NODE_ENTRIES: usize = 256;
pub const MAX_KEY_BYTES: usize = 1024;
