//! The Merkle search tree: one node, the partial trees of commits, and the whole ones of exports.

mod node;
pub mod partial;
pub mod whole;
