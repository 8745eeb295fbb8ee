"""A call's arguments: as they were written, as a guard sees them, and as the tool gets them."""

from contextlib import suppress
from typing import Any

from msgspec import Struct

from thena.schema.convert import problem_of
from thena.schema.mend import mended
from thena.schema.shape import Mismatch, Shape, copied
from thena.schema.show import shown
from thena.text import as_text


class Binder(Struct, frozen=True):
    """Turns a call's arguments into a function's keywords, or raises `Mismatch`.

    Attributes:
        shape: What the arguments must fit.
        defaults: The function's own, for the parameters that a model may set.
        fills: Whether the schema's defaults count too, as they do unless types gave the schema.
    """

    shape: Shape
    defaults: dict[str, Any]
    fills: bool

    def bind(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The keywords, checked, converted and copied, for a call that no guard looks at."""
        return self._converted(arguments)[1]

    def vet(self, arguments: dict[str, Any]) -> "Vetted":
        """The same with every default filled in, and with what a guard is to see of them."""
        written, keywords = self._converted(copied(arguments))
        defaults = {name: value for name, value in self.defaults.items() if name not in keywords}
        if self.fills:
            with suppress(Mismatch):  # Nothing says that a schema's defaults must fit it.
                keywords = self.shape.convert(self._mended(written, fill=True))
        keywords |= defaults
        try:
            return Vetted(self, written, shown(keywords, written), keywords)
        except RecursionError as error:
            raise Mismatch(problem_of(error)) from None

    def _converted(self, arguments: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        try:
            return arguments, self.shape.convert(arguments)
        except Mismatch:
            if (better := self._mended(copied(arguments))) == arguments:
                raise
        return better, self.shape.convert(better)

    def _mended(self, arguments: dict[str, Any], *, fill: bool = False) -> Any:
        with suppress(RecursionError):
            return mended(arguments, self.shape.schema, self.shape.schema, fill=fill)
        return arguments


class Vetted(Struct, frozen=True):
    """Valid arguments. Give guards a copy of `seen`, and the tool these very `keywords`.

    Attributes:
        written: The JSON that was converted.
        seen: `keywords` as JSON.
        keywords: What the tool gets. Converting `seen` again need not give the same, since a
            validator may change a value each time, and a default may be new each time.
    """

    binder: Binder
    written: dict[str, Any]
    seen: dict[str, Any]
    keywords: dict[str, Any]

    def revised(self, arguments: dict[str, Any]) -> "Vetted":
        """The call after a guard gave back `seen` as `arguments`, or `Mismatch`.

        What it changed is validated as a model's words are, and the rest stays as it saw it. A
        resumed run vets the model's call, and revises it by each saved form in turn.
        """
        arguments, intact = copied(arguments), {}
        with suppress(Mismatch):  # A tool that middleware runs again may have changed them.
            intact = shown(self.keywords, self.written)
        if arguments == self.seen == intact:
            return self
        new = self._vetted_anew(arguments)
        for name in arguments.keys() & self.seen.keys() & intact.keys():
            if arguments[name] == self.seen[name] == intact[name]:
                new.seen[name], new.keywords[name] = self.seen[name], self.keywords[name]
        return new

    def _vetted_anew(self, arguments: dict[str, Any]) -> "Vetted":
        if self._is_stable():
            return self.binder.vet(arguments)
        first = self.binder.vet(_rewritten(self.written, self.seen, arguments))
        # Its default factories have run again, so their earlier values now count as changes.
        return self.binder.vet(_rewritten(first.written, first.seen, arguments))

    def _is_stable(self) -> bool:
        try:
            return self.binder.vet(self.seen).seen == self.seen
        except Mismatch:
            return False


def _rewritten(written: Any, seen: Any, edited: Any) -> Any:
    """`edited`, with each part that is still as it was `seen` put back as it was `written`."""
    if edited == seen:
        return written
    if all(isinstance(each, dict) for each in (written, seen, edited)):
        has_aliases = written.keys() - seen.keys()
        return {
            key: _rewritten(written[key], seen.get(key, ...), part) if key in written else part
            for key, part in edited.items()
            if key in written or has_aliases or part != seen.get(key, ...)
        }
    are_lists = all(isinstance(each, list) for each in (written, seen, edited))
    # Plain values may be a set's, whose order is not the written one.
    if are_lists and len(written) == len(seen) and any(isinstance(each, dict) for each in seen):
        places = {as_text(item): n for n, item in enumerate(seen)}
        found = (places.get(as_text(item), min(n, len(seen) - 1)) for n, item in enumerate(edited))
        pairs = zip(found, edited, strict=True)
        return [_rewritten(written[n], seen[n], item) for n, item in pairs]
    return edited
