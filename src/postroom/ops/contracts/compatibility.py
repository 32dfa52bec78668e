"""Whether all that one model writes, another reads as it was meant.

The writer's schema is taken as closed, since a model writes only its own fields, and the reader's as open,
since it ignores the rest. A plain comparison of two schemas would call every new field a break.
"""

import json
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from postroom.ops.contracts.constraints import type_fits, type_of, unmet
from postroom.ops.contracts.contract import Contract
from postroom.ops.contracts.json_schemas import ALIASES, VALIDATORS, Schema


class Kind(Enum):
    MISSING = auto()  # The reader requires a field that may not be written.
    RENAMED = auto()  # A field that the reader ignores seems to be one that it looks for under `detail`.
    FORBIDDEN = auto()  # The reader refuses a field that it doesn't know.
    NARROWER = auto()  # The reader refuses, or changes, some values of a field.
    VALIDATED = auto()  # The reader runs a validator, of which a schema tells nothing.


class Problem(NamedTuple):
    kind: Kind
    path: tuple[str, ...]
    detail: str = ""
    of_a_dict: bool = False  # The writer has no fields here, but any keys.
    # These two are for a field that seems renamed.
    may_be_absent: bool = False  # in the writer's
    is_required: bool = False  # in the reader's

    @property
    def field(self) -> str:
        return ".".join(self.path).replace(".[]", "[]")

    def under(self, name: str) -> "Problem":
        return self._replace(path=(name, *self.path))


# A naming takes a field's name and its aliases, and gives the key that it is written under.
Naming = Callable[[str, list[str]], str]


def by_name(name: str, aliases: list[str]) -> str:
    return name


class Comparison:
    """One writer's schema beside one reader's."""

    def __init__(self, writers: Contract, readers: Contract, naming: Naming = by_name) -> None:
        self._writers = writers
        self._readers = readers
        self._naming = naming
        self._ignores_extra = False
        self._known: dict[str, list[Problem]] = {}

    def problems(self, writer: Schema, reader: Schema) -> list[Problem]:
        # postroom overrides an event's own extra="forbid", and pydantic then does so at every depth.
        self._ignores_extra = _flattened(self._readers, reader).get("additionalProperties") is False
        return self._compare(writer, reader)

    def _compare(self, writer: Any, reader: Any) -> list[Problem]:
        # A model that contains itself meets the same pair again, which then adds nothing.
        if (
            pair := json.dumps([_flattened(self._writers, writer), _flattened(self._readers, reader)])
        ) not in self._known:
            self._known[pair] = []
            readers = list(_members(self._readers, reader))
            found = (each for it in _members(self._writers, writer) for each in self._to_any(it, readers))
            validators = _flattened(self._readers, reader).get(VALIDATORS, ())
            unseen = [Problem(Kind.VALIDATED, (), name) for name in validators]
            self._known[pair] = list(dict.fromkeys([*found, *unseen]))
        return self._known[pair]

    def _to_any(self, writer: Schema, readers: list[Schema]) -> list[Problem]:
        """The problems with whichever member of the reader's union comes closest."""
        if writer.get("type") == "boolean" and "const" not in writer:
            return [each for it in (True, False) for each in self._to_any(writer | {"const": it}, readers)]
        fitting = [each for each in readers if type_fits(writer, each) and _allows(each, writer)]
        if not fitting:
            return [
                Problem(Kind.NARROWER, (), f"{_described([writer])} can't be read as {_described(readers)}")
            ]
        # Of several models, the one with the writer's tag is the one that is meant.
        tagged = [each for each in fitting if not _other_tags(writer, each)]
        if not tagged:
            problems = self._to_one(writer, fitting[0])
            return [each for each in problems if each.field in _other_tags(writer, fitting[0])]
        outcomes = [(list(self._to_one(writer, each)), each) for each in tagged]
        return min(outcomes, key=lambda each: _distance(writer, *each))[0]

    def _to_one(self, writer: Schema, reader: Schema) -> Iterator[Problem]:
        for constraint in unmet(writer, reader):
            yield Problem(Kind.NARROWER, (), f"it may not meet the reader's {constraint}")
        yield from (Problem(Kind.VALIDATED, (), name) for name in reader.get(VALIDATORS, ()))
        if "contentSchema" in writer and "contentSchema" in reader:
            yield from self._compare(writer["contentSchema"], reader["contentSchema"])
        if type_of(reader) == "array":
            yield from self._items(writer, reader)
        elif type_of(reader) == "object":
            yield from self._fields(writer, reader)

    def _items(self, writer: Schema, reader: Schema) -> Iterator[Problem]:
        (written, written_rest), (read, read_rest) = _positions(writer), _positions(reader)
        for number in range(min(max(len(written), len(read)) + 1, writer.get("maxItems", 1_000))):
            ours = written[number] if number < len(written) else written_rest
            theirs = read[number] if number < len(read) else read_rest
            yield from (each.under("[]") for each in self._compare(ours, theirs))

    def _fields(self, writer: Schema, reader: Schema) -> Iterator[Problem]:
        written, always = self._written_fields(writer)
        read, required = reader.get("properties", {}), reader.get("required", ())
        sources = {name: _source(name, field, written) for name, field in read.items()}
        unread = {key: field for key, field in written.items() if key not in sources.values()}
        for name, key in sources.items():
            if key in written and (key == name or key in _aliases(read[name])):
                if name in required and key not in always:
                    yield Problem(Kind.MISSING, (name,))
                yield from (each.under(name) for each in self._compare(written[key], read[name]))
            elif key:
                continue  # Its alias is a path into a written field, which is not followed.
            elif "properties" not in writer:
                missing = [Problem(Kind.MISSING, ())] if name in required else []
                found = [*missing, *self._compare(_values(writer, True), read[name])]
                yield from (each.under(name)._replace(of_a_dict=True) for each in found)
            elif former := self._likely_former_name(read[name], unread):
                del unread[former]
                yield Problem(
                    Kind.RENAMED,
                    (former,),
                    name,
                    may_be_absent=former not in always,
                    is_required=name in required,
                )
            elif name in required:
                yield Problem(Kind.MISSING, (name,))
        yield from self._other_fields(writer, reader, unread)

    def _written_fields(self, writer: Schema) -> tuple[Schema, set[str]]:
        fields = writer.get("properties", {})
        keys = {name: self._naming(name, _aliases(each)) for name, each in fields.items()}
        always = {keys.get(name, name) for name in writer.get("required", ())}
        return {keys[name]: each for name, each in fields.items()}, always

    def _likely_former_name(self, field: Any, unread: Schema) -> str | None:
        """The first of the unread fields whose values would fit this one, leaving None aside."""
        for key, written in unread.items():
            members = [each for each in _members(self._writers, written) if type_of(each) != "null"]
            if any(not _breaks(self._compare(each, field)) for each in members):
                return key
        return None

    def _other_fields(self, writer: Schema, reader: Schema, unread: Schema) -> Iterator[Problem]:
        """What the reader makes of the fields that it has no name for, as a dict has none."""
        if (rest := _values(writer, "properties" not in writer)) is not False:
            unread = unread | {"*": rest}
        values = _values(reader, True)
        for key, field in unread.items():
            if values is not False:
                yield from (each.under(key) for each in self._compare(field, values))
            elif not self._ignores_extra:
                yield Problem(Kind.FORBIDDEN, (key,))
            if names := _keys(reader):
                ours = _keys(writer) or {"type": "string"} if key == "*" else {"const": key, "type": "string"}
                yield from (each.under("(key)") for each in self._compare(ours, names))


def _flattened(contract: Contract, schema: Any) -> Schema:
    """The schema with its references followed, and its `allOf` merged into it."""
    flat = {} if isinstance(schema, bool) else dict(contract.follow(schema))
    for part in flat.pop("allOf", ()):
        inner = _flattened(contract, part)
        lists = {name: [*inner.get(name, ()), *flat.get(name, ())] for name in (VALIDATORS, "required")}
        merged = lists | {"properties": inner.get("properties", {}) | flat.get("properties", {})}
        flat = inner | flat | {name: value for name, value in merged.items() if value}
    return flat


def _members(contract: Contract, schema: Any) -> Iterator[Schema]:
    """The alternatives that a schema allows: each member of a union, and each value of an enum."""
    flat = _flattened(contract, schema)
    if union := flat.pop("anyOf", None) or flat.pop("oneOf", None):
        for member in (it for each in union for it in _members(contract, each)):
            yield flat | member | {"required": [*flat.get("required", ()), *member.get("required", ())]}
    elif "enum" in flat:
        yield from [flat | {"const": each} for each in flat.pop("enum")]
    elif isinstance(flat.get("type"), list):
        yield from (flat | {"type": each} for each in flat["type"])
    else:
        yield flat


def _allows(reader: Schema, writer: Schema) -> bool:
    return "const" not in reader or ("const" in writer and writer["const"] == reader["const"])


def _other_tags(writer: Schema, reader: Schema) -> list[str]:
    """The fields that can have only one value, and a different one in each of two models."""
    ours, theirs = (
        {
            name: it["const"]
            for name, it in each.get("properties", {}).items()
            if isinstance(it, dict) and "const" in it
        }
        for each in (writer, reader)
    )
    return [name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name]]


def _breaks(problems: list[Problem]) -> int:
    return sum(each.kind is not Kind.VALIDATED for each in problems)


def _distance(writer: Schema, problems: list[Problem], reader: Schema) -> tuple[bool, bool, int]:
    return bool(_breaks(problems)), writer.get("title") != reader.get("title"), len(problems)


def _described(members: list[Schema]) -> str:
    names = [json.dumps(it["const"], ensure_ascii=False) if "const" in it else type_of(it) for it in members]
    return " or ".join(dict.fromkeys(names))


def _source(name: str, field: Any, written: Schema) -> str | None:
    """The written key from which a reader's field gets its value."""
    keys = (it for each in (*_aliases(field), name) for it in (each, each.partition(".")[0]))
    return next((each for each in keys if each in written), None)


def _aliases(field: Any) -> list[str]:
    return field.get(ALIASES, []) if isinstance(field, dict) else []


def _positions(array: Schema) -> tuple[list[Any], Any]:
    """The schemas of a tuple's items, and that of any further item."""
    items = array.get("items", {})
    return (items, array.get("additionalItems", {})) if isinstance(items, list) else ([], items)


def _values(mapping: Schema, default: bool) -> Any:
    return next(
        iter(mapping.get("patternProperties", {}).values()), mapping.get("additionalProperties", default)
    )


def _keys(mapping: Schema) -> Schema | None:
    patterns = [{"pattern": each} for each in mapping.get("patternProperties", ())]
    names = next(iter(patterns), mapping.get("propertyNames"))
    return names and (names if "$ref" in names else {"type": "string"} | names)
