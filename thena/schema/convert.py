"""Converting a JSON value to a type that msgspec takes only with the help of stand-ins."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import msgspec

from thena import wording
from thena.schema.refs import Schema
from thena.text import plain, shortened, text_of

JSON_TYPES: dict[type, str] = {str: "string", int: "integer", float: "number", bool: "boolean"}
# The problem of a union lists those of its options, which would double it with each level.
MAX_PROBLEM_LENGTH = 20_000

_MISFITS = (ValueError, TypeError, msgspec.ValidationError)

Converter: TypeAlias = Callable[[Any, "Conversion"], Any]


class StandIn(type):
    """A class that msgspec treats as a custom type, with its own schema and converter."""

    schema: Schema
    convert: Converter

    def __instancecheck__(cls, instance: Any) -> bool:
        return True  # msgspec checks that a hook returns an instance of the custom type.


def stand_in(schema: Schema, convert: Converter) -> Any:
    """A new stand-in, to use in a type hint."""
    return StandIn("StandIn", (), {"schema": schema, "convert": convert})


class Conversion(msgspec.Struct, frozen=True):
    """One pass over one JSON value. Unless it is `strict`, `"3"` passes for an `int`."""

    stand_ins: dict[Any, Any]
    outcomes: dict[Any, Any] = {}
    strict: bool = False

    def convert(self, value: Any, hint: Any) -> Any:
        """`value` as a translated hint's type, or an error that says why not."""
        return msgspec.convert(value, hint, strict=self.strict, str_keys=True, dec_hook=self._hook)

    def choose(self, value: Any, options: dict[Any, Schema]) -> Any:
        """`value` as an option of a union, given the schema of each by its hint.

        Only the options nearest to its outline are tried, so that a mistake in one field never
        makes it pass for an option that lacks the field. An exact fit beats a lenient one.
        """
        distances = {hint: distance(value, schema) for hint, schema in options.items()}
        least = min(distances.values())
        nearest = [hint for hint in options if distances[hint] == least]
        problems = {}
        for conversion in (Conversion(self.stand_ins, self.outcomes, strict=True), self):
            for hint in nearest:
                try:
                    return conversion.convert(value, hint)
                except _MISFITS as error:
                    problems[hint] = problem_of(error)
        if len(distinct := dict.fromkeys(problems.values())) == 1:
            raise ValueError(*distinct)
        listed = "; ".join(distinct).replace(" - at `$", " at `")
        raise ValueError(wording.NO_OPTION_FITS.format(problems=listed))

    def _hook(self, cls: Any, value: Any) -> Any:
        # Each option of a recursive union meets the same parts again: without these
        # outcomes, the time would double with each level.
        key = cls, id(value), self.strict
        if key not in self.outcomes:
            try:
                self.outcomes[key] = self.stand_ins.get(cls, cls).convert(value, self), None
            except _MISFITS as error:
                self.outcomes[key] = None, problem_of(error)
        converted, problem = self.outcomes[key]
        if problem is not None:
            raise ValueError(problem)
        return converted


def as_json(value: Any) -> Any:
    """A copy of `value` made of JSON's own types, or a `TypeError`."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=plain))


def located(problem: str, path: Iterable[str | int]) -> str:
    """A problem with its place in a value, in the notation of msgspec's errors."""
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return f"{problem} - at `${place}`" if place else problem


def problem_of(error: Exception) -> str:
    """An error as a problem with one place, of which each nested check added a part."""
    problem, *places = (text_of(error) or type(error).__name__).split(" - at `$")
    place = "".join(part.removesuffix("`") for part in reversed(places))
    return shortened(f"{problem} - at `${place}`" if place else problem, MAX_PROBLEM_LENGTH)


def distance(value: Any, schema: Schema) -> tuple[int, int, int]:
    """How far an object's outline is from an option: by kind, by tags, then by unknown keys."""
    if not isinstance(value, dict):
        return 0, 0, 0
    if "properties" not in schema:
        return "enum" in schema or schema.get("type", "object") != "object", 0, 0
    known = schema["properties"]
    wrong_tags = sum(_contradicts(value[key], known[key]) for key in known.keys() & value)
    return 0, wrong_tags, len(value.keys() - known)


def _contradicts(value: Any, schema: Schema | bool) -> bool:
    if isinstance(schema, bool):
        return False
    choices = schema.get("enum", [schema.get("const", value)])
    return len(choices) == 1 and value not in choices
