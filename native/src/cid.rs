//! Content identifiers of the usual size: version 1, a codec of one byte, and SHA-256.

use sha2::{Digest, Sha256};

pub const CID_BYTES: usize = 36;
pub type Cid = [u8; CID_BYTES];

pub const CBOR_PREFIX: &[u8] = b"\x01\x71\x12\x20";
pub const RAW_PREFIX: &[u8] = b"\x01\x55\x12\x20";

pub fn sha256(data: &[u8]) -> [u8; 32] {
    Sha256::digest(data).into()
}

/// The CID of a DAG-CBOR block.
pub fn cid_of(block: &[u8]) -> Cid {
    let mut cid = [0; CID_BYTES];
    cid[..4].copy_from_slice(CBOR_PREFIX);
    cid[4..].copy_from_slice(&sha256(block));
    cid
}

/// Whether a repo can hold a block with this CID.
pub fn names_a_block(cid: &Cid) -> bool {
    cid.starts_with(CBOR_PREFIX) || cid.starts_with(RAW_PREFIX)
}
