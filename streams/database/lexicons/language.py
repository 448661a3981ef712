"""The Lexicon language. Each type is read from a lexicon's JSON, and checks a record's values.

`check` raises `Mismatch`. Its reason never quotes the record, which may hold anything.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, model_validator
from pydantic.alias_generators import to_camel

from streams.atproto import syntax
from streams.database.lexicons.formats import FORMATS

_base64 = re.compile(r"[A-Za-z0-9+/]*={0,2}").fullmatch

Definitions = Mapping[str, "LexType"]  # by whole name: NSID, or NSID#NAME for all but `main`


def _graphemes(text: str) -> Iterator[object]:
    import regex  # 8 MB, which every gateway would carry

    return regex.finditer(r"\X", text)


class Mismatch(Exception):
    def __init__(self, reason: str, path: str = "") -> None:
        self.reason, self.path = reason, path


def _whole_name(reference: str, info: ValidationInfo) -> str:
    """The context is the id of the lexicon in which the reference stands."""
    nsid, mark, name = reference.partition("#")
    if (nsid and not syntax.is_nsid(nsid)) or not (name if mark else nsid):
        raise ValueError(f"{reference!r} is not NSID, NSID#name or #name")
    return f"{nsid or info.context}{mark}{name}".removesuffix("#main")


def _known_format(name: str) -> str:
    if name not in FORMATS:
        raise ValueError(f"{name!r} is not one of the formats {', '.join(FORMATS)}")
    return name


_Reference = Annotated[str, AfterValidator(_whole_name)]


class LexType(BaseModel):
    model_config = ConfigDict(strict=True, alias_generator=to_camel)

    def check(self, value: Any, known: Definitions) -> None:
        raise Mismatch("has a type that no value can have")

    def references(self) -> Iterator[str]:
        return iter(())


class _Choice(LexType):
    """A type whose values a lexicon may list."""

    const: Any = None
    enum: list[Any] | None = None

    def _check_choice(self, value: object) -> None:
        if self.const is not None and value != self.const:
            raise Mismatch(f"must be {self.const!r}")
        if self.enum is not None and value not in self.enum:
            raise Mismatch(f"must be one of {self.enum!r}")


class LexNull(LexType):
    type: Literal["null"]

    def check(self, value: Any, known: Definitions) -> None:
        _expect(value is None, "null")


class LexBoolean(_Choice):
    type: Literal["boolean"]
    default: bool | None = None

    def check(self, value: Any, known: Definitions) -> None:
        _expect(type(value) is bool, "true or false")
        self._check_choice(value)


class LexInteger(_Choice):
    type: Literal["integer"]
    default: int | None = None
    minimum: int | None = None
    maximum: int | None = None

    def check(self, value: Any, known: Definitions) -> None:
        _expect(type(value) is int and -(2**63) <= value < 2**63, "an integer")
        self._check_choice(value)
        _within(value, self.minimum, self.maximum, "")


class LexString(_Choice):
    type: Literal["string"]
    default: str | None = None
    format: Annotated[str, AfterValidator(_known_format)] | None = None
    min_length: int | None = None
    max_length: int | None = None
    min_graphemes: int | None = None
    max_graphemes: int | None = None

    def check(self, value: Any, known: Definitions) -> None:
        _expect(type(value) is str, "a string")
        self._check_choice(value)
        if self.format and not FORMATS[self.format](value):
            raise Mismatch(f"must have the format {self.format}")
        _within(len(value.encode()), self.min_length, self.max_length, " bytes long")
        least, most = self.min_graphemes, self.max_graphemes
        if least or (most is not None and len(value) > most):
            count = sum(1 for _ in islice(_graphemes(value), max(least or 0, most or 0, 0) + 1))
            _within(count, least, most, " graphemes long")


class LexBytes(LexType):
    type: Literal["bytes"]
    min_length: int | None = None
    max_length: int | None = None

    def check(self, value: Any, known: Definitions) -> None:
        text = _only(value, "$bytes")
        _expect(_base64(text) if text is not None else False, "bytes")
        size = len((text or "").rstrip("=")) * 3 // 4
        _within(size, self.min_length, self.max_length, " bytes long")


class LexCidLink(LexType):
    type: Literal["cid-link"]

    def check(self, value: Any, known: Definitions) -> None:
        _expect(_is_link(value), "a link to a CID")


class LexBlob(LexType):
    type: Literal["blob"]
    accept: list[str] | None = None
    max_size: int | None = None

    def check(self, value: Any, known: Definitions) -> None:
        _expect(type(value) is dict and type(value.get("mimeType")) is str, "a blob")
        kind = value["mimeType"]
        if value.keys() != {"cid", "mimeType"}:  # the form that old records have
            size, is_blob = value.get("size"), value.get("$type") == "blob"
            _expect(is_blob and type(size) is int and _is_link(value.get("ref")), "a blob")
            _within(size, 0, self.max_size, " bytes long")
        names = {kind, kind.partition("/")[0] + "/*", "*/*"}
        if self.accept is not None and names.isdisjoint(self.accept):
            raise Mismatch(f"must have a MIME type of {', '.join(self.accept)}")


class LexArray(LexType):
    type: Literal["array"]
    items: "_FieldType"
    min_length: int | None = None
    max_length: int | None = None

    def check(self, value: Any, known: Definitions) -> None:
        _expect(type(value) is list, "an array")
        _within(len(value), self.min_length, self.max_length, " items long")
        for index, item in enumerate(value):
            try:
                self.items.check(item, known)
            except Mismatch as mismatch:
                raise Mismatch(mismatch.reason, f"[{index}]{mismatch.path}") from None

    def references(self) -> Iterator[str]:
        return self.items.references()


class LexObject(LexType):
    type: Literal["object"]
    properties: dict[str, "_FieldType"] = {}
    required: list[str] = []
    nullable: list[str] = []

    def check(self, value: Any, known: Definitions) -> None:
        _expect(_is_object(value), "an object")
        for name in self.required:
            if name not in value and getattr(self.properties.get(name), "default", None) is None:
                raise Mismatch("is required", f".{name}")
        for name, child in value.items():
            if (kind := self.properties.get(name)) and not (
                child is None and name in self.nullable
            ):
                try:
                    kind.check(child, known)
                except Mismatch as mismatch:
                    raise Mismatch(mismatch.reason, f".{name}{mismatch.path}") from None

    def references(self) -> Iterator[str]:
        return (name for kind in self.properties.values() for name in kind.references())


class LexRef(LexType):
    type: Literal["ref"]
    ref: _Reference

    def check(self, value: Any, known: Definitions) -> None:
        if isinstance(kind := known[self.ref], LexToken):
            _expect(value == self.ref, repr(self.ref))
        else:
            kind.check(value, known)

    def references(self) -> Iterator[str]:
        yield self.ref


class LexUnion(LexType):
    type: Literal["union"]
    refs: list[_Reference]
    closed: bool = False

    def check(self, value: Any, known: Definitions) -> None:
        _expect(_is_object(value) and type(value.get("$type")) is str, "an object with a $type")
        if (name := value["$type"].removesuffix("#main")) in self.refs:
            known[name].check(value, known)
        elif self.closed:
            raise Mismatch(f"must be one of {', '.join(self.refs)}")

    def references(self) -> Iterator[str]:
        return iter(self.refs)


class LexUnknown(LexType):
    type: Literal["unknown"]

    def check(self, value: Any, known: Definitions) -> None:
        _expect(_is_object(value), "an object")


class LexToken(LexType):
    type: Literal["token"]


class LexRecord(LexType):
    type: Literal["record"]
    key: str = Field(pattern="^(tid|nsid|any|literal:.+)$")
    record: LexObject

    def check(self, value: Any, known: Definitions) -> None:
        self.record.check(value, known)

    def allows_key(self, rkey: str) -> bool:
        if self.key in FORMATS:
            return bool(FORMATS[self.key](rkey))
        return self.key in ("any", f"literal:{rkey}")

    def references(self) -> Iterator[str]:
        return self.record.references()


class LexUnstored(LexType):
    """What a lexicon may define besides, and no record holds."""

    type: Literal["query", "procedure", "subscription", "permission-set"]


_Data = LexNull | LexBoolean | LexInteger | LexString | LexBytes | LexCidLink | LexBlob
_FieldType = Annotated[
    _Data | LexArray | LexObject | LexRef | LexUnion | LexUnknown, Field(discriminator="type")
]
_Definition = Annotated[
    _Data | LexArray | LexObject | LexToken | LexRecord | LexUnstored, Field(discriminator="type")
]


class LexiconFile(BaseModel):
    """Validate it with its id as the context."""

    lexicon: Literal[1]
    id: str
    defs: dict[str, _Definition]

    @model_validator(mode="after")
    def _check(self) -> "LexiconFile":
        if not syntax.is_nsid(self.id):
            raise ValueError(f"its id {self.id!r} is not an NSID")
        for name, kind in self.defs.items():
            if name != "main" and isinstance(kind, LexRecord | LexUnstored):
                raise ValueError(f"a {kind.type} must be named main, not {name!r}")
        return self


def _expect(holds: object, what: str) -> None:
    if not holds:
        raise Mismatch(f"must be {what}")


def _within(number: int, least: int | None, most: int | None, unit: str) -> None:
    if least is not None and number < least:
        raise Mismatch(f"must be at least {least}{unit}")
    if most is not None and number > most:
        raise Mismatch(f"must be at most {most}{unit}")


def _only(value: Any, key: str) -> str | None:
    """The text of an object that has this key and no other."""
    text = value.get(key) if type(value) is dict and len(value) == 1 else None
    return text if type(text) is str else None


def _is_link(value: Any) -> bool:
    return bool(FORMATS["cid"](_only(value, "$link") or ""))


def _is_object(value: Any) -> bool:
    """In JSON, bytes, links and blobs look like objects too."""
    if type(value) is not dict or value.get("$type") == "blob":
        return False
    return len(value) != 1 or not ("$link" in value or "$bytes" in value)
