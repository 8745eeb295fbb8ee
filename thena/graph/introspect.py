"""What a function says about itself: its name, its description and its parameters."""

import inspect
import re
import sys
from collections.abc import Callable, Container, Mapping
from functools import partial
from inspect import Parameter
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from thena.errors import DefinitionError
from thena.graph.context import RunContext
from thena.schema.fields import Field, aliased, description_of, enclosing_names, field_of, resolve
from thena.schema.shape import Shape, shape_of_parameters
from thena.schema.translate import UnusableField, type_name

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_NAMES_CONTEXT = r"""['"]?([\w.]*Optional\[|None *\| *)?(\w+\.)*RunContext\b"""
# A heading of a Google or NumPy docstring, or a field of a Sphinx or Epydoc one.
_SECTION = re.compile(r"^([A-Z][A-Za-z ]*:|-{3,}|[:@]\w[^:\n]*:.*) *$", re.MULTILINE)
_GOOGLE_SECTION = (
    r"(?m)^(Args|Arguments|Parameters|Params|Attributes|Returns|Raises|Examples?): *\n(( .*)?\n)*"
)


class Signature:
    """A callable's own account of itself, seen through partials, decorators and `__call__`.

    Attributes:
        parameters: Those that a caller may still pass, by name.
        name: The function's name, or the class's for a callable object.
    """

    def __init__(self, fn: Callable[..., Any]) -> None:
        inner, self._fixed = _unwrapped(fn)
        is_object = not (inspect.isroutine(inner) or inspect.isclass(inner))
        self._function = inspect.unwrap(type(inner).__call__) if is_object else inner
        self._names = enclosing_names(self._function)
        self._is_plain = inspect.isfunction(inspect.unwrap(fn, stop=inspect.ismethod))
        self.name: str = (type(inner) if is_object else inner).__name__
        self.docstring = _docstring(inner)
        self.parameters = {
            name: p for name, p in _parameters(fn).items() if name not in self._fixed
        }

    @property
    def required(self) -> list[str]:
        """The parameters that a caller must pass."""
        named = (p for p in self.parameters.values() if p.kind not in _VARIADIC)
        return [p.name for p in named if p.default is Parameter.empty]

    @property
    def needs_instance(self) -> bool:
        """Whether this is a method that is not yet bound, as in the body of its class."""
        owner = getattr(self._function, "__qualname__", "").rpartition(".")[0]
        first = next(iter(self.parameters.values()), None)
        if not (self._is_plain and first and owner) or owner.endswith("<locals>"):
            return False
        return first.name in ("self", "cls")

    @property
    def returns(self) -> Any:
        """The return type, or `None` if there is none that can be resolved."""
        try:
            return self._resolve(self._function.__annotations__["return"])
        except Exception:  # An annotation is any expression.
            return None

    def defaults(self, names: Container[str]) -> dict[str, Any]:
        """The default of each of these parameters that has one."""
        chosen = (p for p in self.parameters.values() if p.name in names)
        return {p.name: p.default for p in chosen if p.default is not Parameter.empty}

    def takes(self, keyword: str) -> bool:
        """Whether a caller may pass `keyword`. It may not override what a partial has fixed."""
        if keyword in self.parameters and self.parameters[keyword].kind not in _VARIADIC:
            return True
        takes_any = any(p.kind is Parameter.VAR_KEYWORD for p in self.parameters.values())
        return takes_any and keyword not in self._fixed

    def context_parameter(self, place: str) -> str | None:
        """The parameter that is annotated `RunContext`, if there is one."""
        found = [name for name, p in self.parameters.items() if self._is_context(p.annotation)]
        if len(found) > 1:
            raise DefinitionError(
                f"{place}: {found[0]!r} and {found[1]!r} are both a RunContext. Keep one of them."
            )
        return found[0] if found else None

    def shape(self, place: str, descriptions: Mapping[str, str], context: str | None) -> Shape:
        """The shape of the arguments that a model supplies."""
        fields = [
            self._field(parameter, place, descriptions.get(name))
            for name, parameter in self.parameters.items()
            if name != context
        ]
        try:
            return shape_of_parameters(fields)
        except UnusableField as error:
            name = error.field.name
            hint = type_name(self._resolve(self.parameters[name].annotation))
            detail = "" if str(error.cause).startswith(f"{hint} ") else f" ({error.cause})"
            raise DefinitionError(
                f"{place}: parameter {name!r} has type {hint}, which a model can't supply{detail}. "
                "Pass it as run(data=...) and read it from a RunContext parameter."
            ) from error.cause

    def _field(self, parameter: Parameter, place: str, description: str | None) -> Field:
        place = f"{place}: parameter {parameter.name!r}"
        if parameter.kind in _VARIADIC:
            raise DefinitionError(
                f"{place} takes any number of arguments, which a schema can't list. Name each "
                "parameter, or take a list or a dict. A decorator needs functools.wraps."
            )
        if parameter.annotation is Parameter.empty:
            raise DefinitionError(
                f"{place} has no type, so a model can't know what to pass. "
                f"Annotate it, as in `{parameter.name}: str` or `ctx: RunContext`."
            )
        try:
            hint = self._resolve(parameter.annotation)
        except Exception as error:  # An annotation is any expression.
            raise DefinitionError(
                f"{place} has the annotation {parameter.annotation!r}, which can't be resolved "
                f"({error}). Import or define the type before the tool, outside TYPE_CHECKING."
            ) from error
        field = field_of(parameter.name, hint, parameter.default)
        return field._replace(description=description)

    def _resolve(self, annotation: Any) -> Any:
        return resolve(annotation, self._function, self._names)

    def _is_context(self, annotation: Any) -> bool:
        try:
            return _is_context_type(self._resolve(annotation))
        except Exception:  # RunContext, or its state's class, may exist only for type checkers.
            written = str(getattr(annotation, "__forward_arg__", annotation))
            return _is_context_type(annotation) or bool(re.match(_NAMES_CONTEXT, written))


def split_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """A docstring's prose, and its description of each parameter."""
    if not _SECTION.search(docstring):
        return docstring, {}
    import docstring_parser

    # Python and the parser both dedent all lines but the first, which may be a section's heading.
    if re.match(r"(Args|Arguments|Parameters|Params): *\n\S", docstring):
        docstring = docstring.replace("\n", "\n    ")
    parsed = docstring_parser.parse(f"\n{docstring}")
    if not parsed.meta:
        return docstring, {}
    described = {p.arg_name: p.description for p in parsed.params if p.description}
    if parsed.style is docstring_parser.DocstringStyle.GOOGLE:
        # The parser drops what follows the first section, such as a warning that a model needs.
        return re.sub(_GOOGLE_SECTION, "", docstring + "\n").strip(), described
    return (parsed.description or "").strip(), described


def is_async(fn: Callable[..., Any]) -> bool:
    """Whether calling `fn` gives a coroutine without running any of its code."""
    return _declares(inspect.iscoroutinefunction, fn)


def is_generator(fn: Callable[..., Any]) -> bool:
    """Whether `fn` yields its values."""
    return _declares(inspect.isgeneratorfunction, fn) or _declares(inspect.isasyncgenfunction, fn)


def _declares(is_kind: Callable[[Any], bool], fn: Any) -> bool:
    while isinstance(fn, partial):
        fn = fn.func
    return is_kind(fn) or is_kind(type(fn).__call__)


def _unwrapped(fn: Any) -> tuple[Any, set[str]]:
    """The callable under any partials and decorators, and the keywords that the partials fix."""
    fixed: set[str] = set()
    while isinstance(fn, partial) or hasattr(fn, "__wrapped__"):
        if isinstance(fn, partial):
            fixed.update(fn.keywords)
        fn = fn.func if isinstance(fn, partial) else fn.__wrapped__
    return fn, fixed


def _docstring(inner: Any) -> str:
    if inspect.isroutine(inner):
        return inspect.getdoc(inner) or ""
    if inspect.isclass(inner):
        return description_of(inner)
    # Not `getdoc`, which would inherit "Call self as a function."
    return inspect.cleandoc(type(inner).__call__.__doc__ or "") or description_of(type(inner))


def _parameters(fn: Callable[..., Any]) -> Mapping[str, Parameter]:
    try:
        if sys.version_info >= (3, 14):  # By default, an undefined name in any annotation raises.
            from annotationlib import Format

            return inspect.signature(fn, annotation_format=Format.FORWARDREF).parameters
        return inspect.signature(fn).parameters
    except ValueError:  # Some built-in functions don't say.
        return {"arguments": Parameter("arguments", Parameter.VAR_KEYWORD)}


def _is_context_type(hint: Any) -> bool:
    origin = get_origin(hint)
    if origin in (Annotated, Union, UnionType):
        return any(_is_context_type(argument) for argument in get_args(hint))
    if (meaning := aliased(hint)) is not None:
        return _is_context_type(meaning)
    return (origin or hint) is RunContext
