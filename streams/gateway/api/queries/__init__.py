"""Queries on the database, under the names and in the shapes that clients already use."""
