import pytest

from streams.cli.errors import UsageError
from streams.cli.settings.accounts import named

CLEAN = ["did:plc:abc", "alice.example.com", "did:web:bob.example.com"]


def read(tmp_path, content):
    path = tmp_path / "dids.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return named([], path, "--did")


@pytest.mark.parametrize(
    "content",
    [
        "did:plc:abc\nalice.example.com\ndid:web:bob.example.com",
        "\ufeffdid:plc:abc\r\nalice.example.com\r\ndid:web:bob.example.com\r\n",
        "did:plc:abc\ralice.example.com\rdid:web:bob.example.com\r",
        "# mine\n\n  did:plc:abc  # x\n\t\nalice.example.com\u00a0\ndid:web:bob.example.com\n\n",
        "at://did:plc:abc\n@Alice.Example.com\nat://did:web:bob.example.com/\ndid:plc:abc",
        "https://bsky.app/profile/did:plc:abc/post/3k?ref=x\nbsky.app/profile/Alice.Example.com#a\n"
        "at://did:web:bob.example.com/app.bsky.feed.post/3k",
        "did:plc:abc\n\u202a@alice.example.com\u202c\n\ufeffdid:web:bob.example.com",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    assert list(read(tmp_path, content)) == CLEAN


@pytest.mark.parametrize(
    "line", ["did:plc:", "alice", "did:plc:a did:plc:b", "x" * 5000, "\x1b[2J"]
)
def test_a_bad_line_is_named_by_its_number(tmp_path, line):
    with pytest.raises(UsageError, match=r"^Line 4 of .*dids\.txt is") as caught:
        read(tmp_path, f"did:plc:abc\r\n\r\n# note\r\n{line}\r\n")
    assert len(caught.value.message) < 400
    assert caught.value.message.isprintable()


def test_a_file_that_is_not_utf8_says_how_to_save_it(tmp_path):
    with pytest.raises(UsageError, match="save it as UTF-8"):
        read(tmp_path, "did:plc:abc".encode("utf-16"))


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(UsageError, match=r"absent\.txt: No such file"):
        named([], tmp_path / "absent.txt", "--did")
    with pytest.raises(UsageError, match="Is a directory"):
        named([], tmp_path, "--did")


def test_a_bad_argument_is_named():
    with pytest.raises(UsageError, match="--did is wrong: 'alice' is neither a DID nor a handle"):
        named(["did:plc:abc", "alice"], None, "--did")
