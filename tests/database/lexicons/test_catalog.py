import codecs
import json

import pytest

from streams.database.lexicons.catalog import BadLexicon, Lexicons
from streams.database.lexicons.formats import FORMATS
from streams.runtime.errors import ConfigurationError
from tests.database.lexicons.samples import NOTE, lexicon, note_lexicon


def cases(vectors, name):
    return json.loads((vectors / "interop/lexicon" / f"{name}.json").read_text())


def loads(document):
    try:
        return bool(Lexicons({"vector": document}))
    except BadLexicon:
        return False


@pytest.mark.parametrize("verdict", ["valid", "invalid"])
def test_the_interop_vectors_of_lexicons_and_records(vectors, verdict):
    catalog, good = Lexicons.read(vectors / "interop/lexicon/catalog"), verdict == "valid"
    documents, records = (
        cases(vectors, f"lexicon-{verdict}"),
        cases(vectors, f"record-data-{verdict}"),
    )
    wrong = [each["name"] for each in documents if loads(each["lexicon"]) != good]
    for each in records:
        # Some lack the one required field, which would hide the fault that they are about.
        data = each["data"] if "required" in each["name"] else {"integer": 1} | each["data"]
        if (catalog.why_invalid(data["$type"], each["rkey"], data) is None) != good:
            wrong.append(each["name"])
    assert (bool(documents and records), wrong) == (True, [])


@pytest.mark.parametrize("name", FORMATS)
def test_the_interop_vectors_of_string_formats(vectors, name):
    def lines(kind):
        paths = (vectors / "interop/syntax").glob(f"{name.replace('-', '')}_{kind}.txt")
        found = (line for path in paths for line in path.read_text().split("\n"))
        return [line for line in found if line and not line.startswith("#")]

    valid, invalid = lines("syntax_valid"), lines("syntax_invalid") + lines("parse_invalid")
    assert valid
    assert [text for text in valid if not FORMATS[name](text)] == []
    assert [text for text in invalid if FORMATS[name](text)] == []


@pytest.mark.parametrize(
    ("rkey", "value", "reason"),
    [
        ("3kabcdefgh222", {"on": [{"uri": "at://a.test", "cid": "bafyreiabc"}]}, None),
        (
            "3kabcdefgh222",
            {"on": [{"uri": "x", "cid": "y"}]},
            "on[0].uri must have the format at-uri",
        ),
        ("3kabcdefgh222", {}, "on is required"),
        ("3kabcdefgh222", {"$type": "com.example.other"}, f"$type must be {NOTE}"),
        ("self", {"on": []}, "the record key must be tid"),
    ],
)
def test_the_reason_names_the_field_and_the_rule(rkey, value, reason):
    refs = {"type": "array", "items": {"type": "ref", "ref": "com.atproto.repo.strongRef"}}
    lexicons = Lexicons({"note": lexicon(NOTE, {"on": refs}, ["on"], key="tid")})
    assert lexicons.why_invalid(NOTE, rkey, {"$type": NOTE} | value) == reason
    assert lexicons.why_invalid("com.example.unknown", rkey, value) is None


def test_a_change_concerns_the_collections_that_refer_to_it():
    def catalog(limit):
        shared = {"name": {"type": "string", "maxLength": limit}}
        user = lexicon("com.example.user", {"n": {"type": "ref", "ref": "com.example.defs#name"}})
        defs = {"lexicon": 1, "id": "com.example.defs", "defs": shared}
        return Lexicons({"a": note_lexicon(), "b": user, "c": defs})

    assert catalog(2).changed_from(Lexicons.restore(str(catalog(1)))) == {"com.example.user"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_are_read_as_editors_save_them_and_hidden_ones_are_left(tmp_path, encoding):
    (tmp_path / "com/example").mkdir(parents=True)
    text = json.dumps(note_lexicon(), indent=2).replace("\n", "\r\n") + "\r\n\r\n"
    (tmp_path / "com/example/note.json").write_bytes(codecs.encode(text, encoding))
    (tmp_path / "._note.json").write_bytes(b"\0\5")
    assert list(Lexicons.read(tmp_path).views) == ["com_example_note"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"lexicon": 1,\n}', "not JSON .*line 2"),
        ("[]", "not a JSON object"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(" " * 2**21, "larger than 1 MiB", id="large"),
        (lexicon("a.b.c", {"x": {"type": "float"}}), "at defs.main.record.properties.x: .*'float'"),
        (lexicon("a.b.c", {"x": {"type": "string", "maxLength": "3"}}), "x.maxLength: .*integer"),
        (lexicon("a.b.c", {"x": {"type": "string", "format": "email"}}), "'email' is not one of"),
        (lexicon("a.b.c", {"x": {"type": "ref", "ref": "#y"}}), "refers to a.b.c#y, which no file"),
        (note_lexicon(maxLength=1), f"good.json defines {NOTE} too"),
        (lexicon("com.example.Note", {}), "would have the name com_example_note"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, cause):
    (tmp_path / "good.json").write_text(json.dumps(note_lexicon()))
    (tmp_path / "odd.json").write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(BadLexicon, match=f"odd.json: .*{cause}"):
        Lexicons.read(tmp_path)


def test_a_folder_that_is_missing_or_has_no_record_is_refused(tmp_path):
    with pytest.raises(ConfigurationError, match="is not a folder"):
        Lexicons.read(tmp_path / "missing")
    with pytest.raises(ConfigurationError, match="that defines a record"):
        Lexicons.read(tmp_path)
