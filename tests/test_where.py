import pytest
from pydantic import ValidationError

from streams.scope import Filter, Scope
from streams.where import MAX_CONDITIONS, parse


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("contains(text, 'x'", "character 19 .*ends too early"),
        ("text == ", "character 8 .*ends too early"),
        ("text = 'x'", "character 6 "),
        ("$type == 'x'", r"character 1 .*\$"),
        ("text == 'x", "character 9 .*Unclosed"),
        ("n > 1", "character 5 .*1 is not expected"),
        ("a && lower(text)", r"character 6 .*no function lower\(\)"),
        ("a[?contains(@)]", r"character 4 .*takes 2 arguments, not 1"),
        ("not_null()", "at least 1 argument"),
        ("(" * 900 + "a" + ")" * 900, "nested too deeply"),
        ("a" * 3000, "at most 2,000"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_expression_is_refused_with_its_position(expression, words):
    with pytest.raises(ValueError, match=words):
        parse(f"a.b.c={expression}")


@pytest.mark.parametrize("text", ["", "a.b.c", "a.b.c=", "text == 'x'", "contains(text, 'a=b')"])
def test_a_condition_needs_both_its_parts(text):
    with pytest.raises(ValueError, match="is not COLLECTION=EXPRESSION"):
        parse(text)


def test_the_collection_and_the_number_of_conditions_are_checked():
    with pytest.raises(ValidationError, match="neither an NSID"):
        Scope(where=["post=text"])
    with pytest.raises(ValidationError, match="at most 100"):
        Scope(where=[f"a.b.c=n{n}" for n in range(MAX_CONDITIONS + 1)])


@pytest.mark.parametrize(
    ("expression", "record", "kept"),
    [
        ("n", b'{"n":0}', True),
        *(("n", b'{"n":%b}' % value, False) for value in (b"false", b"null", b'""', b"[]", b"{}")),
        ("n == `9007199254740993`", b'{"n":9007199254740993} ', True),
        ("n == `9007199254740992`", b'{"n":9007199254740993} ', False),
        ("\"$type\" == 'a.b.c' && tags[:1] == ['x']", b'{"$type":"a.b.c","tags":["x","y"]}', True),
        ("contains(text, 'x')", b"{}", False),
        ("!contains(text, 'x')", b"{}", False),
        ("contains(text, n)", b'{"text":"1","n":1}', False),
        ("n > `1`", b'{"n":"2"}', False),
        ("ceil(to_number(n))", b'{"n":"inf"}', False),
        ("`true`", None, False),
    ],
)
def test_a_record_is_kept_if_the_result_is_true_and_nothing_fails(expression, record, kept):
    wanted = Filter(where=[f"a.b.c={expression}"])
    assert (wanted.keeps("a.b.c", record), wanted.keeps("a.b.d", record)) == (kept, True)


def test_a_job_does_not_carry_conditions():
    assert Filter(where=["a.b.c=n"]).model_dump() == {"patterns": (), "nothing": False}
