"""A worker's tables on disk, each a copy of its changelog."""
