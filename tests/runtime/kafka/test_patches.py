"""The list in `patches.py`, held to our code and to the installed aiokafka and Faust."""

import ast
import inspect
import re
import subprocess
import sys
from functools import cache
from importlib import import_module
from pathlib import Path

import aiokafka
import faust
import mode
import pytest
from aiokafka import codec
from aiokafka.producer import sender
from aiokafka.record.default_records import DefaultRecordBatchBuilder

import streams
from streams.runtime.kafka import patches

SOURCE = Path(streams.__file__).parent
INSIDE = [path for name in ("kafka", "group") for path in (SOURCE / "runtime" / name).rglob("*.py")]
OUTSIDE = sorted(set(SOURCE.rglob("*.py")) - set(INSIDE))
LIBRARIES = {"aiokafka": aiokafka, "faust": faust, "mode": mode}
LISTED = re.findall(r"\b([A-Z]\w+)\.(\w+)[,:]", patches.__doc__)
MODULES = {
    "AIOKafkaAdminClient": "aiokafka.admin",
    "AIOKafkaConnection": "aiokafka.conn",
    "AIOKafkaClient": "aiokafka.client",
    "AIOKafkaConsumer": "aiokafka",
    "AIOKafkaConsumerThread": "faust.transport.drivers.aiokafka",
    "AIOKafkaProducer": "aiokafka",
    "App": "faust",
    "BatchBuilder": "aiokafka.producer.message_accumulator",
    "Conductor": "faust.transport.conductor",
    "Consumer": "faust.transport.drivers.aiokafka",
    "Fetcher": "aiokafka.consumer.fetcher",
    "FetchResult": "aiokafka.consumer.fetcher",
    "GroupCoordinator": "aiokafka.consumer.group_coordinator",
    "MessageAccumulator": "aiokafka.producer.message_accumulator",
    "PartitionRecords": "aiokafka.consumer.fetcher",
    "Request": "aiokafka.protocol.api",
    "SerializedStore": "faust.stores.base",
    "Table": "faust",
    "TableManager": "faust.tables.manager",
}


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def is_theirs(module):
    return module.partition(".")[0] in LIBRARIES


@cache
def nodes(text):
    return list(ast.walk(ast.parse(text)))


def attributes(text, *, on_self):
    return [
        node
        for node in nodes(text)
        if isinstance(node, ast.Attribute)
        and is_private(node.attr)
        and (getattr(node.value, "id", "") in ("self", "cls")) == on_self
    ]


def defined(text):
    """The private names that some source gives to its own objects."""
    stored = {n.attr for n in attributes(text, on_self=True) if isinstance(n.ctx, ast.Store)}
    return stored | set(re.findall(r"(?m)^    (?:def |async def )?(_\w+)(?:\(|:| =)", text))


def overrides(path):
    """For each private method of a library that the file overrides: its name, ours and theirs."""
    if not re.search(rf"(?m)^(from|import) ({'|'.join(LIBRARIES)})\b", text := path.read_text()):
        return
    module = import_module(".".join(path.relative_to(SOURCE.parent).with_suffix("").parts))
    for ours in vars(module).values():
        if inspect.isclass(ours) and ours.__module__ == module.__name__:
            base = next((each for each in ours.__mro__ if is_theirs(each.__module__)), object)
            for name, method in vars(ours).items():
                if is_private(name) and re.search(rf"\b{name}\b", text) and hasattr(base, name):
                    yield name, method, getattr(base, name)


@cache
def forbidden_names():
    """The libraries' private names, but for those that can only mean an object of ours."""
    theirs = {
        name
        for library in LIBRARIES.values()
        for path in Path(library.__file__).parent.rglob("*.py")
        for name in re.findall(r"(?:self\.|def )(_\w+)", path.read_text())
    }
    ours = {name for path in OUTSIDE for name in defined(path.read_text())}
    return theirs - ours - {"_asdict", "_replace"} | {name for _, name in LISTED}


def trespasses(text):
    """Where some source reads a private name of the libraries, or assigns to anything of theirs."""
    found = [n.attr for n in attributes(text, on_self=False) if n.attr in forbidden_names()]
    imported = set()
    for node in nodes(text):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for each in node.names:
                whole = f"{node.module}.{each.name}" if hasattr(node, "module") else each.name
                if is_theirs(whole):
                    imported.add(each.asname or each.name.partition(".")[0])
                    found += filter(is_private, whole.split("."))
    if imported:  # it may have a subclass of theirs
        inherited = {node.attr for node in attributes(text, on_self=True)} - defined(text)
        found += inherited & forbidden_names()
    stored = [n for n in nodes(text) if isinstance(n, ast.Attribute) and type(n.ctx) is ast.Store]
    return found + [n.attr for n in stored if ast.unparse(n).partition(".")[0] in imported]


def test_no_other_folder_patches_the_libraries_or_uses_their_private_names():
    found = {
        str(path): trespasses(path.read_text()) + [name for name, *_ in overrides(path)]
        for path in OUTSIDE
    }
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "text",
    [
        "self._consumer._coordinator.close()",
        "producer._txn_manager",
        "import aiokafka\nclass Ours(aiokafka.AIOKafkaConsumer):\n  def a(self): self._coordinator",
        "from aiokafka.record._crecords import cutil",
        "from aiokafka.producer import sender\nsender.BACKOFF_OVERRIDE = 0",
    ],
)
def test_that_check_sees_each_way_of_reaching_in(text):
    assert len(trespasses(text)) == 1


def test_the_list_has_exactly_the_private_names_that_are_used():
    used = set()
    for path in INSIDE:
        text = path.read_text()
        used |= {node.attr for node in attributes(text, on_self=False)}
        used |= {node.attr for node in attributes(text, on_self=True)} - defined(text)
        used |= {name for name, *_ in overrides(path)}
    assert used == {name for _, name in LISTED if is_private(name)}


@pytest.mark.parametrize(("owner", "name"), LISTED)
def test_the_library_still_has_it(owner, name):
    family = getattr(import_module(MODULES[owner]), owner).__mro__
    assert any(name in members(each) for each in family if is_theirs(each.__module__))


@cache
def members(owner):
    """From the source, since a patch would put back a name that the library has dropped."""
    return set(re.findall(r"(?:self\.|cls\.|def )(\w+)", inspect.getsource(owner)))


def test_each_override_takes_what_the_library_passes():
    found = [each for path in INSIDE for each in overrides(path)]
    assert found
    for name, ours, theirs in found:
        if inspect.isfunction(theirs):
            taken = inspect.signature(theirs).parameters.values()
            named = {each.name: None for each in taken if each.kind is each.KEYWORD_ONLY}
            inspect.signature(ours).bind(*(e for e in taken if e.name not in named), **named)
            assert inspect.iscoroutinefunction(ours) == inspect.iscoroutinefunction(theirs), name


def test_tuning_reaches_the_level_of_a_batch_and_the_back_off(monkeypatch):
    def packed():
        batch = DefaultRecordBatchBuilder(2, 3, 0, -1, -1, 0, 1 << 20)  # 3 is lz4
        batch.append(0, 0, None, Path(__file__).read_bytes(), [])
        return len(batch.build())

    monkeypatch.setattr(codec.lz4_encode, "__defaults__", (9,))
    monkeypatch.setattr(sender, "BACKOFF_OVERRIDE", 0.02)
    tight = packed()
    patches.tune_producers()
    assert packed() > tight
    assert list(inspect.signature(codec.lz4_encode).parameters) == ["payload", "level"]
    assert sender.BACKOFF_OVERRIDE < 0.02
    assert "return BACKOFF_OVERRIDE" in inspect.getsource(sender.AddPartitionsToTxnHandler)


def test_our_own_processes_are_tuned():
    program = (
        "from aiokafka import codec; from streams.cli.connect.kafka import plain_errors\n"
        "with plain_errors(): print(codec.lz4_encode.__defaults__)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "(0,)\n"
