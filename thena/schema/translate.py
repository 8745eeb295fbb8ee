"""Type hints as JSON Schemas and converters.

msgspec does the work for scalars and containers. What it refuses or would not check (a union of
records, a pydantic type, a path) is replaced by a stand-in: a class that carries its own schema
and converter, and that msgspec treats as a custom type.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from enum import Enum
from math import isfinite
from pathlib import PurePath
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Final,
    Literal,
    NewType,
    NotRequired,
    Required,
    Union,
    get_args,
    get_origin,
)

import msgspec
from msgspec import NODEFAULT, UNSET, Meta, UnsetType
from msgspec.structs import astuple
from typing_extensions import ReadOnly

from thena import wording
from thena.schema.convert import Conversion, Converter, StandIn, as_json, located, stand_in
from thena.schema.fields import (
    Field,
    aliased,
    description_of,
    fields_of,
    is_pydantic_field,
    is_record,
    layout_of,
)
from thena.schema.refs import Schema, unused_name


class UnusableField(Exception):
    """A field's type has no JSON form. The cause says which part of it."""

    def __init__(self, field: Field, cause: Exception) -> None:
        super().__init__(f"field {field.name!r}: {cause}")
        self.field = field
        self.cause = cause


class Translator:
    """Translates the hints of one declaration. If `closed`, no record takes an unknown field."""

    def __init__(self, *, closed: bool) -> None:
        self.closed = closed
        self.definitions: dict[str, Schema] = {}
        self.stand_ins: dict[Any, Any] = {}

    def translate(self, hint: Any) -> Any:
        """A hint for the same values that msgspec accepts."""
        origin, arguments = get_origin(hint), get_args(hint)
        if origin is Annotated:
            return self._annotated(arguments[0], arguments[1:])
        if origin in (Union, UnionType):
            return self._union([option for option in arguments if option is not UnsetType])
        if origin is Literal:
            return self._choice(hint, arguments)
        if origin in (Final, ReadOnly, Required, NotRequired):
            return self.translate(arguments[0])
        if isinstance(origin, type) and arguments:
            container: Any = list if origin is Iterable else origin
            return container[tuple(self.translate(argument) for argument in arguments)]
        if isinstance(hint, NewType):
            return self.translate(hint.__supertype__)
        if (meaning := aliased(hint)) is not None:
            return self._named(hint, hint.__name__, lambda: self.whole(meaning))
        return self._class(hint) if isinstance(hint, type) else hint

    def whole(self, hint: Any) -> tuple[Schema, Converter]:
        """The schema and the converter of any hint."""
        translated = self.translate(hint)

        def convert(value: Any, conversion: Conversion) -> Any:
            return conversion.convert(value, translated)

        return self._schema(translated), convert

    def record(
        self, fields: Sequence[Field], build: Callable[..., Any] | None = None, **layout: Any
    ) -> tuple[Schema, Converter]:
        """The schema of an object, and a converter that passes its fields to `build` by keyword.

        `layout` holds options of `defstruct`, and `keys` if the fields have other names in JSON.
        """
        names = [field.name for field in fields]
        # A key may be any string, but an attribute of a Struct may not.
        members = [(f"field_{n}", *self._member(field)) for n, field in enumerate(fields)]
        keys = {f"field_{n}": key for n, key in enumerate(layout.pop("keys", names))}
        layout["forbid_unknown_fields"] = self.closed or layout.get("forbid_unknown_fields", False)
        struct = msgspec.defstruct("Record", members, kw_only=True, rename=keys, **layout)
        factories = [(field.name, field.factory) for field in fields if field.factory]

        def convert(value: Any, conversion: Conversion) -> Any:
            values = astuple(conversion.convert(value, struct))
            given = {name: item for name, item in zip(names, values) if item is not UNSET}  # noqa: B905
            for name, item in given.items():
                # Leniently, "nan" is a float, and it would slip past a guard's `amount > 100`.
                if type(item) is float and not isfinite(item):
                    raise ValueError(located(wording.NOT_FINITE, [name]))
            for name, factory in factories:
                if name not in given:
                    given[name] = factory()
            return build(**given) if build else given

        return self._resolved(self._schema(struct)), convert

    def _member(self, field: Field) -> tuple[Any, Any]:
        """A field's type and default for `defstruct`. Its own default is shown, and not applied."""
        try:
            hint = self.translate(field.hint)
            schema = self._schema(hint)
        except Exception as error:  # Annotations are any expression, and pydantic has its own.
            raise UnusableField(field, error) from error
        notes = {}
        if field.description and "description" not in schema:
            notes["description"] = field.description
        with suppress(TypeError, ValueError):
            if (shown := as_json(field.default)) is not None or field.default is None:
                notes["default"] = shown  # Infinity would show as null.
        default = NODEFAULT if field.default is NODEFAULT else UNSET
        return Annotated[hint, Meta(extra_json_schema=notes)], default

    def _class(self, cls: Any) -> Any:
        if cls is object:
            return Any
        if cls is datetime:
            return stand_in({"type": "string", "format": "date-time"}, _moment)
        if issubclass(cls, Enum):
            return self._choice(cls, list(cls))
        if issubclass(cls, PurePath):
            return self._named(cls, cls.__name__, lambda: _path(cls))
        if hasattr(cls, "__get_pydantic_core_schema__") or hasattr(cls, "__pydantic_validator__"):
            return self._named(cls, cls.__name__, lambda: self._pydantic(cls))
        if is_record(cls):
            return self._named(cls, cls.__name__, lambda: self._record_class(cls))
        return cls

    def _record_class(self, cls: Any) -> tuple[Schema, Converter]:
        schema, convert = self.record(fields_of(cls), cls, **layout_of(cls))
        description = description_of(cls)
        return {"description": description, **schema} if description else schema, convert

    def _named(self, key: Any, name: str, make: Callable[[], tuple[Schema, Converter]]) -> Any:
        """The one stand-in for `key`. It exists before `make` runs, so a type may hold itself."""
        if key not in self.stand_ins:
            name = unused_name(name, self.definitions)
            self.definitions[name] = {}
            self.stand_ins[key] = StandIn(name, (), {"schema": {"$ref": f"#/$defs/{name}"}})
            self.definitions[name], self.stand_ins[key].convert = make()
        return self.stand_ins[key]

    def _annotated(self, hint: Any, notes: Sequence[Any]) -> Any:
        metas, rules = [], []
        for note in notes:
            if isinstance(note, str | Meta):
                metas.append(Meta(description=note) if isinstance(note, str) else note)
            elif is_pydantic_field(note):
                metas.append(Meta(description=note.description, examples=note.examples))
                rules += note.metadata
            elif type(note).__module__.startswith(("pydantic", "annotated_types")):
                rules.append(note)
        if rules:
            translated = stand_in(*self._pydantic(Annotated[hint, *rules]))
        elif any(meta.tz is not None for meta in metas):
            translated = hint
        else:
            translated = self.translate(hint)
        annotated = Annotated[translated, *metas] if metas else translated
        if NoneType in get_args(hint) and not _is_accepted(annotated):
            # msgspec takes no bounds on a union, so they move to the option that is not None.
            options = [Annotated[each, *notes] for each in get_args(hint) if each is not NoneType]
            return self._union([*options, NoneType])
        return annotated

    def _union(self, hints: Sequence[Any]) -> Any:
        options = [self.translate(hint) for hint in hints]
        union = Union[tuple(options)]  # type: ignore[valid-type]  # noqa: UP007
        if _is_accepted(union):
            return union
        schemas = [self._schema(option) for option in options]

        def convert(value: Any, conversion: Conversion) -> Any:
            outlines = [self._resolved(schema) for schema in schemas]  # Complete only by now.
            return conversion.choose(value, dict(zip(options, outlines, strict=True)))

        return stand_in({"anyOf": schemas}, convert)

    def _choice(self, hint: Any, choices: Sequence[Any]) -> Any:
        """A literal or an enum. msgspec takes those of strings and of integers."""
        if _is_accepted(hint):
            return hint
        values = as_json(choices)

        def convert(value: Any, conversion: Conversion) -> Any:
            for choice, written in zip(choices, values, strict=True):
                if value == written and isinstance(value, bool) == isinstance(written, bool):
                    return choice
            raise ValueError(wording.NOT_A_CHOICE.format(choices=values))

        return stand_in({"enum": values}, convert)

    def _pydantic(self, hint: Any) -> tuple[Schema, Converter]:
        import pydantic  # The hint came from it, so it is installed.

        adapter = pydantic.TypeAdapter(hint)
        suffix = f"_{len(self.definitions)}"
        schema = adapter.json_schema(ref_template=f"#/$defs/{{model}}{suffix}")

        def convert(value: Any, conversion: Conversion) -> Any:
            text = msgspec.json.encode(value)  # A strict model takes a date's text only from JSON.
            try:
                return adapter.validate_json(text, strict=conversion.strict or None)
            except pydantic.ValidationError as error:
                first = error.errors()[0]
                raise ValueError(located(first["msg"], first["loc"])) from error

        return self._hoisted(schema, suffix), convert

    def _schema(self, translated: Any) -> Schema:
        suffix = f"_{len(self.definitions)}"
        template = f"#/$defs/{{name}}{suffix}"
        [schema], definitions = msgspec.json.schema_components(
            [translated], schema_hook=self._custom_schema, ref_template=template
        )
        return self._hoisted({**schema, "$defs": definitions}, suffix)

    def _custom_schema(self, cls: Any) -> Schema:
        translated = self._class(cls) if isinstance(cls, type) else None
        if not isinstance(translated, StandIn):
            raise TypeError(f"{type_name(cls)} has no JSON form")
        return dict(translated.schema)

    def _hoisted(self, schema: Schema, suffix: str) -> Schema:
        """`schema` without its definitions, which join ours. The suffix keeps namesakes apart."""
        self.definitions |= {name + suffix: body for name, body in schema.pop("$defs", {}).items()}
        return schema

    def _resolved(self, schema: Schema) -> Schema:
        while "$ref" in schema:
            schema = self.definitions[schema["$ref"].removeprefix("#/$defs/")]
        return schema


def type_name(hint: Any) -> str:
    """A hint as its author would write it."""
    return hint.__name__ if isinstance(hint, type) else repr(hint).replace("typing.", "")


def _is_accepted(hint: Any) -> bool:
    try:
        msgspec.inspect.type_info(hint)
    except TypeError:
        return False
    return True


def _path(cls: type[PurePath]) -> tuple[Schema, Converter]:
    return {"type": "string"}, lambda value, conversion: cls(conversion.convert(value, str))


def _moment(value: Any, conversion: Conversion) -> datetime:
    # Leniently, msgspec would read the year "2024" as seconds since 1970.
    return msgspec.convert(value, datetime)
