"""How large, deep and numerous input may be. docs/verification.md gives the reasons."""

from typing import Final

MAX_FRAME_BYTES: Final = 5 * 2**20
MAX_COMMIT_BLOCKS_BYTES: Final = 2 * 2**20
MAX_SYNC_BLOCKS_BYTES: Final = 10_000
MAX_OPS: Final = 200
MAX_COMMIT_RECORDS_BYTES: Final = 16 * 2**20

MAX_RECORD_BYTES: Final = 2**20
MAX_RECORD_JSON_BYTES: Final = 2 * 2**20
MAX_NESTING: Final = 32
MAX_INTEGER: Final = 2**53 - 1
MAX_ITEMS: Final = 2**17

MAX_DOCUMENT_BYTES: Final = 64 * 2**10

MAX_BLOCK_BYTES: Final = 16 * 2**20
MAX_EXPORT_BLOCKS: Final = 12_000_000
MAX_EXPORT_EXPANSION: Final = 32
EXPORT_EXPANSION_ALLOWANCE_BYTES: Final = 256 * 2**20
MAX_NODE_ENTRIES: Final = 256
MAX_KEY_BYTES: Final = 1024
MAX_COLLECTIONS: Final = 10_000

MAX_FUTURE_SECONDS: Final = 300
