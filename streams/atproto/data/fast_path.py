"""The exact bytes of the commonest frames and records, which a pattern reads faster than a decoder.

A match is always something that the general code would accept, with the same result.
Whatever does not match, valid or not, is left to that code.
"""

import re

from streams.atproto.data.cid import LINK_HEAD

_LINK = re.escape(LINK_HEAD) + rb"(.{36})"
_TID = rb"\x6d([2-7a-j][2-7a-z]{12})"
_PLAIN = rb"[ !#-\[\]-~]"  # ASCII that JSON does not escape
_DATE = rb"\x78\x18(%b{24})" % _PLAIN

# A `#commit` of one operation, up to the content of `blocks`. A pattern cannot count, so the
# caller compares the path with its stated length.
commit_start = re.compile(
    rb"\xa2\x61t\x67#commit\x62op\x01\xac\x63ops\x81"
    rb"(?:\xa3|(\xa4))\x63cid(?:\xf6|%(link)b)\x64path\x78([\x18-\xff])([!-~]{24,255}?)"
    rb"(?(1)\x64prev%(link)b)\x66action\x66(create|update|delete)"
    rb"\x63rev%(tid)b"
    rb"\x63seq[\x18-\x1b]((?<=\x18).|(?<=\x19)..|(?<=\x1a).{4}|(?<=\x1b).{8})"
    rb"\x64repo\x78\x20(did:plc:[2-7a-z]{24})\x64time%(date)b\x65blobs\x80\x65since%(tid)b"
    rb"\x66blocks\x59(..)" % {b"link": _LINK, b"tid": _TID, b"date": _DATE},
    re.DOTALL,
).match
commit_end = re.compile(
    rb"\x66commit%b\x66rebase\xf4\x66tooBig\xf4\x68prevData%b" % (_LINK, _LINK), re.DOTALL
).fullmatch

_like = re.compile(
    rb"\xa3\x65\$type(?:\x72(?=.{14}like)|\x74(?=.{14}repost))(app\.bsky\.feed\.(?:like|repost))"
    rb"\x67subject\xa2\x63cid\x78\x3b(%b{59})\x63uri\x78\x46(%b{70})\x69createdAt%b"
    % (_PLAIN, _PLAIN, _DATE)
).fullmatch
_follow = re.compile(
    rb"\xa3\x65\$type\x75app\.bsky\.graph\.follow\x67subject\x78\x20(%b{32})\x69createdAt%b"
    % (_PLAIN, _DATE)
).fullmatch


def usual_json(block: bytes) -> bytes | None:
    """The JSON of a like, repost or follow as Bluesky's app writes it; else None."""
    if found := _like(block):
        return b'{"$type":"%b","subject":{"cid":"%b","uri":"%b"},"createdAt":"%b"}' % found.groups()
    if found := _follow(block):
        return b'{"$type":"app.bsky.graph.follow","subject":"%b","createdAt":"%b"}' % found.groups()
    return None
