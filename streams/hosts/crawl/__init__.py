"""Discovery: which hosts are listed, each listing's cursor, and the pages that come back."""
