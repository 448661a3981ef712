"""What differs between SQLite and PostgreSQL, behind one kind of session."""
