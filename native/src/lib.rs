//! Standpipe's optional compiled core. `streams/atproto` is the reference, and its `compiled.py`
//! describes this module as Python sees it.
//!
//! The core never says that input is bad. It gives the result that the reference would, or it
//! declines, which is `None` throughout, and then the reference decides. So it may decline what
//! is rare, but it must never accept what the reference refuses.

#![forbid(unsafe_code)]

mod bindings;
mod car;
mod cbor;
mod cid;
mod export;
mod frame;
mod json;
mod limits;
mod proof;
mod syntax;
mod tree;

/// Raise it, here and in `compiled.py`, with any change to a signature, a rule or a limit.
const INTERFACE: u32 = 1;

/// Decline unless `condition` holds.
fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}
