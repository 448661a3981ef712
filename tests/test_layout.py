"""What keeps the tree easy to find one's way in."""

import ast
from collections import defaultdict

from tests.support.shared import ROOT

MAX_FILES = 13  # about a dozen, besides `__init__.py`
# The simulator shares no code with the protocol core, so it has these ideas of its own.
SAME_IDEA = {"Link"}


def modules(top):
    return sorted((ROOT / top).rglob("*.py"))


def test_no_folder_is_a_heap():
    sizes = defaultdict(int)
    for path in modules("streams") + modules("tests") + modules("benchmarks"):
        sizes[str(path.parent.relative_to(ROOT))] += path.name != "__init__.py"
    assert {folder: size for folder, size in sizes.items() if size > MAX_FILES} == {}


def test_each_folder_says_what_lives_there_and_imports_nothing():
    for folder in {path.parent for path in modules("streams")} - {ROOT / "streams"}:
        tree = ast.parse((folder / "__init__.py").read_text())
        assert ast.get_docstring(tree), folder
        assert len(tree.body) == 1, folder


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path in modules("streams"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(str(path.relative_to(ROOT)))
    assert {name for name, paths in homes.items() if len(paths) > 1} == SAME_IDEA
