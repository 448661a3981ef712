"""A set of lexicons, from a folder or as the database keeps them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from streams.database.lexicons import views
from streams.database.lexicons.language import LexiconFile, LexRecord, LexType, Mismatch
from streams.logs import printable
from streams.runtime.errors import ConfigurationError

MAX_FILE_BYTES = 1 << 20
_MAX_REASON = 500
# Nearly every app refers to this one, and few keep a copy.
_STRONG_REF = {
    "lexicon": 1,
    "id": "com.atproto.repo.strongRef",
    "defs": {
        "main": {
            "type": "object",
            "required": ["uri", "cid"],
            "properties": {
                "uri": {"type": "string", "format": "at-uri"},
                "cid": {"type": "string", "format": "cid"},
            },
        }
    },
}


class BadLexicon(ConfigurationError):
    def __init__(self, source: str, cause: str) -> None:
        super().__init__(printable(f"Cannot use the lexicon {source}: {cause}."))


class Lexicons:
    """Raises `BadLexicon`. Each document comes under a name for messages, such as its file's."""

    def __init__(self, documents: Mapping[str, Any]) -> None:
        self._definitions: dict[str, LexType] = {}
        self._sources: dict[str, str] = {}  # by id
        self._documents: dict[str, Any] = {}
        for source, document in documents.items():
            self._add(source, document)
        if _STRONG_REF["id"] not in self._documents:
            self._add("that is built in", _STRONG_REF)
        collections = {n: d for n, d in self._definitions.items() if isinstance(d, LexRecord)}
        self._collections = collections
        self._needs = {name: self._needed_by(name) for name in collections}
        self.views: dict[str, views.TypedView] = {}  # by name
        for collection, definition in collections.items():
            view = views.TypedView(collection, definition, self._definitions)
            if (other := self.views.setdefault(view.name, view)) is not view:
                cause = f"its view would have the name {view.name}, as would {other.collection}'s"
                raise BadLexicon(self._sources[collection], cause)

    @classmethod
    def read(cls, folder: Path | None) -> Self:
        """Every `.json` file in a folder or below it, but for hidden ones."""
        if folder is None:
            return cls({})
        if not folder.is_dir():
            raise ConfigurationError(f"--lexicons {folder} is not a folder.")
        paths = [
            path
            for path in sorted(folder.rglob("*.json"))
            if not any(part.startswith(".") for part in path.relative_to(folder).parts)
        ]
        lexicons = cls({str(path): _json_of(path) for path in paths})
        if not lexicons.views:
            raise ConfigurationError(
                f"--lexicons {folder} has no .json file that defines a record."
            )
        return lexicons

    @classmethod
    def restore(cls, text: str) -> Self:
        return cls(json.loads(text or "{}"))

    def __str__(self) -> str:
        """What `restore` takes: the documents that records depend on."""
        needed = sorted({nsid for needs in self._needs.values() for nsid in needs})
        return json.dumps({nsid: self._documents[nsid] for nsid in needed}) if needed else ""

    @property
    def collections(self) -> list[str]:
        return list(self._collections)

    def changed_from(self, old: "Lexicons") -> set[str]:
        """The collections whose records may now be judged otherwise."""
        return {c for c in self._needs | old._needs if self._rules(c) != old._rules(c)}

    def why_invalid(self, collection: str, rkey: str, value: Any) -> str | None:
        """None for a valid record, and for one of a collection that has no lexicon."""
        if (definition := self._collections.get(collection)) is None:
            return None
        if type(value) is not dict:
            return "the record cannot be decoded"
        if value.get("$type") != collection:
            return f"$type must be {collection}"
        if not definition.allows_key(rkey):
            return f"the record key must be {definition.key}"
        try:
            definition.check(value, self._definitions)
        except Mismatch as mismatch:
            reason = f"{mismatch.path.removeprefix('.')} {mismatch.reason}"
            return printable(reason[:_MAX_REASON])
        return None

    def _rules(self, collection: str) -> dict[str, Any]:
        return {nsid: self._documents[nsid] for nsid in self._needs.get(collection, ())}

    def _add(self, source: str, document: Any) -> None:
        if not isinstance(document, dict):
            raise BadLexicon(source, "it is not a JSON object")
        try:
            lexicon = LexiconFile.model_validate(document, context=document.get("id"))
        except ValidationError as error:
            raise BadLexicon(source, _cause(error, document)) from None
        if self._documents.setdefault(lexicon.id, document) != document:
            raise BadLexicon(source, f"{self._sources[lexicon.id]} defines {lexicon.id} too")
        self._sources[lexicon.id] = source
        for name, definition in lexicon.defs.items():
            self._definitions[f"{lexicon.id}#{name}".removesuffix("#main")] = definition

    def _needed_by(self, collection: str) -> set[str]:
        """The ids of the lexicons that a collection's reaches by references, its own included."""
        reached = [collection]
        for name in reached:
            for reference in self._definitions[name].references():
                if reference not in self._definitions:
                    cause = f"it refers to {reference}, which no file in the folder defines"
                    raise BadLexicon(self._sources[name.partition("#")[0]], cause)
                if reference not in reached:
                    reached.append(reference)
        return {name.partition("#")[0] for name in reached}


def _json_of(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadLexicon(str(path), "it is larger than 1 MiB")
        return json.loads(path.read_bytes())
    except OSError as error:
        raise BadLexicon(str(path), f"it cannot be read ({error.strerror})") from None
    except RecursionError:
        raise BadLexicon(str(path), "it is nested too deeply") from None
    except ValueError as error:
        raise BadLexicon(str(path), f"it is not JSON ({error})") from None


def _cause(error: ValidationError, document: Any) -> str:
    first = error.errors()[0]
    if first["type"] == "recursion_loop":
        return "it is nested too deeply"
    # Pydantic puts the name of each type into the place, where the file has no such key.
    place, typed = [], False
    for part in first["loc"]:
        if isinstance(document, dict) and not typed and document.get("type") == part:
            typed = True
            continue
        place.append(str(part))
        document, typed = document.get(part) if isinstance(document, dict) else None, False
    message = first["msg"].removeprefix("Value error, ")
    if first["type"] == "union_tag_not_found":
        message = "it has no type"
    elif first["type"] == "union_tag_invalid":
        message = f"the type {first['ctx']['tag']!r} is not allowed here"
    return f"at {'.'.join(place)}: {message}" if place else message
