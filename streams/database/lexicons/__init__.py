"""An app's lexicons: reading them, validating records by them, and the views that they give."""
