"""A page of the latest notes, with their authors' handles and their likes: python app.py"""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from html import escape
from wsgiref.simple_server import make_server
from wsgiref.types import StartResponse, WSGIEnvironment

LATEST = """
SELECT coalesce(note.handle, note.did), note.text, coalesce(likes.dids, 0)
FROM com_example_note AS note
LEFT JOIN link_counts AS likes
  ON likes.target = note.uri AND likes.collection = 'com.example.like' AND likes.path = 'subject'
ORDER BY note.created_at DESC LIMIT 50
"""


def page(_request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    with closing(sqlite3.connect("file:notes.db?mode=ro", uri=True)) as db:
        notes = db.execute(LATEST).fetchall()
    # Anyone on the network may write a note, so its text is escaped.
    items = (f"<li><b>@{escape(who)}</b> {escape(text)} ♥ {likes}\n" for who, text, likes in notes)
    start_response("200 OK", [("Content-Type", "text/html; charset=utf-8")])
    return [f"<!doctype html><title>Notes</title><ul>\n{''.join(items)}</ul>\n".encode()]


if __name__ == "__main__":
    with make_server("127.0.0.1", 8000, page) as server:
        print("Notes are at http://127.0.0.1:8000", flush=True)
        server.serve_forever()
