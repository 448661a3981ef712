import ast
from pathlib import Path

import msgspec
import pytest

import streams.repos
from streams.repos.model.repo import Repo

SOURCES = {
    str(path.relative_to(streams.repos.__path__[0])): ast.parse(path.read_text())
    for path in Path(streams.repos.__path__[0]).rglob("*.py")
}


def declared(tree):
    classes = (node for node in tree.body if isinstance(node, ast.ClassDef))
    return {n.target.id for each in classes for n in each.body if isinstance(n, ast.AnnAssign)}


OWNED = {name: declared(tree) for name, tree in SOURCES.items() if name.startswith("model/")}
FIELDS = set().union(*OWNED.values())


def assigned(tree):
    """The fields that a module assigns, deletes or sets an item of, on any object."""
    for node in ast.walk(tree):
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            item = isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Slice)
            target = node.value if item else node
            if isinstance(target, ast.Attribute) and target.attr in FIELDS:
                yield target.attr
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setattr"):
            yield "setattr"


def test_only_the_module_that_declares_a_field_assigns_it():
    assert set(Repo.__struct_fields__) <= FIELDS
    strays = {name: set(assigned(tree)) - OWNED.get(name, set()) for name, tree in SOURCES.items()}
    assert {name: fields for name, fields in strays.items() if fields} == {}


@pytest.mark.parametrize(
    "code",
    [
        "repo.root = ''",
        "a, txn.repo.state = b",
        "repo.held += 1",
        "repo.job.deadline = 0",
        "repo.bursts[kind] = b",
        "setattr(repo, name, 0)",
    ],
)
def test_each_way_to_assign_a_field_is_seen(code):
    assert list(assigned(ast.parse(code)))


def test_the_row_keeps_the_flat_names_of_format_1():
    names = """
        did state scope by_hand kept_out signal hint hearsay lister listed_by_pds listed_by_relay
        key pds handle tombstoned watched resolved_at refreshed status status_at claim claimed
        announced in_directory rev commit root high records exported checked_at held held_bytes
        held_since parked erasing erased_to doubts refresh check resync recount serial lookup job
        lookup_retry job_retry bursts wake
    """
    assert set(names.split()) <= {field.encode_name for field in msgspec.structs.fields(Repo)}
    assert msgspec.json.encode(Repo(did="did:plc:a")) == b'{"v":1,"did":"did:plc:a"}'
