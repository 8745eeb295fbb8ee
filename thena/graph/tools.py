"""Tools: functions that a model may call."""

from __future__ import annotations

import copy
import math
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from inspect import Parameter
from types import MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Protocol, Self, TypeAlias, overload

import msgspec
from typing_extensions import ParamSpec, TypedDict, TypeVar, Unpack

from thena import wording
from thena.errors import DefinitionError
from thena.graph.context import RunContext
from thena.graph.introspect import Signature, is_async, is_generator, split_docstring
from thena.schema.arguments import Binder, Vetted
from thena.schema.shape import Mismatch, Shape, shape_of
from thena.text import as_text
from thena.values.messages import ToolCall, ToolResult, ToolSpec

Parameters = ParamSpec("Parameters", default=...)
Result_co = TypeVar("Result_co", covariant=True, default=Any)
_Rest = ParamSpec("_Rest")
_Result = TypeVar("_Result")
_Instance = TypeVar("_Instance")

Approval: TypeAlias = bool | Callable[[ToolCall, RunContext], bool | Awaitable[bool]]

_FLAGS = ("idempotent", "external", "sequential")
# With one of these, a schema may allow arguments that its `properties` do not list.
_OPENING_KEYWORDS = {
    *("additionalProperties", "patternProperties", "unevaluatedProperties"),
    *("allOf", "anyOf", "oneOf", "if", "dependentSchemas", "dependencies", "$ref"),
}


class RelayedError(ToolResult, frozen=True, gc=False):
    """An error result in the words of another program's exception, which a run masks."""

    __hash__ = ToolResult.__hash__

    def __eq__(self, other: object) -> bool:
        return ToolResult(**_fields_of(self)) == other


class EditedResult(ToolResult, frozen=True, gc=False):
    """The result of a call that a person edited, with the arguments that it ran with."""

    arguments: dict[str, Any] = msgspec.field(default_factory=dict)

    @classmethod
    def of(cls, result: ToolResult, arguments: dict[str, Any]) -> EditedResult:
        return cls(**_fields_of(result), arguments=arguments)

    def told(self) -> ToolResult:
        """The result as the model reads it."""
        content = wording.EDITED.format(result=self.content, arguments=as_text(self.arguments))
        return msgspec.structs.replace(ToolResult(**_fields_of(self)), content=content)


def _fields_of(result: ToolResult) -> dict[str, Any]:
    return {name: getattr(result, name) for name in ToolResult.__struct_fields__}


class _TypedSchema(dict[str, Any]):
    """A schema that remembers the signature it came from, so that `replace` keeps the types."""

    shape: Shape
    context_parameter: str | None


@dataclass(frozen=True)
class Tool(Generic[Parameters, Result_co]):
    """A function that a model may call. `@tool` builds one from a signature.

    Calling a tool calls its function, with no validation.

    With a schema of your own, arguments are checked and not converted, and unknown ones are refused
    unless it sets `additionalProperties`. Under a guard, its defaults are filled in. The dialect is
    2020-12 unless `$schema` names another, `format` is not checked, and a `pattern` is Python's,
    with Unicode categories but no scripts. References are written out for the model where they can
    be, and one to another document is refused.

    Servers take names of 1 to 64 ASCII letters, digits, `_` and `-`. So the model sees
    `geometry.area` as `geometry_area`, with a hash added if need be, and may call either. Your
    code, the history and a report's tool steps have only the real name.

    Attributes:
        name: What it is called. One that servers refuse is respelled for the model alone.
        description: What the model is told that it does.
        schema: The JSON Schema of its arguments, which are an object.
        fn: Takes the arguments by keyword, and the context if it has a `RunContext` parameter.
        timeout: The seconds after which the model is told that the outcome is unknown.
        approval: Whether a call pauses the run for a decision, or a predicate `(call, ctx)`.
        idempotent: Whether a resumed run may repeat a call that was interrupted.
        external: Whether its result comes from outside. A call pauses the run, and `fn` never runs.
        sequential: Whether it runs after the calls before it in its reply, and before the rest.
    """

    name: str
    description: str
    schema: dict[str, Any] = field(hash=False, repr=False)
    fn: Callable[..., Result_co] = field(hash=False, repr=False)
    _: KW_ONLY
    timeout: float | None = None
    approval: Approval = field(default=False, hash=False)
    idempotent: bool = False
    external: bool = False
    sequential: bool = False

    if TYPE_CHECKING:
        # Derived once, for the runner. `bind` and `vet` are those of a `Binder`.
        spec: ToolSpec = field(init=False)
        bind: Callable[[dict[str, Any]], dict[str, Any]] = field(init=False)
        vet: Callable[[dict[str, Any]], Vetted] = field(init=False)
        context_parameter: str | None = field(init=False)
        is_async: bool = field(init=False)

        # What `_ToolMethod` does at run time.
        @overload
        def __get__(self, instance: None, owner: type, /) -> Self: ...
        @overload
        def __get__(
            self: Tool[Concatenate[_Instance, _Rest], _Result], instance: _Instance, owner: Any, /
        ) -> Tool[_Rest, _Result]: ...
        @overload
        def __get__(self, instance: object, owner: Any, /) -> Self: ...
        def __get__(self, instance: Any, owner: Any, /) -> Any: ...

    def __post_init__(self) -> None:
        place = f"tool {self.name!r}"
        _check_options(self, place)
        signature = Signature(self.fn)
        _check_function(self.fn, signature, place)
        context = signature.context_parameter(place)
        if isinstance(self.schema, _TypedSchema):
            shape = self.schema.shape
            if self.schema.context_parameter in signature.parameters:
                context = self.schema.context_parameter
        else:
            shape = _declared_shape(self.schema, signature, context, place)
        defaults = signature.defaults(shape.schema.get("properties", ()))
        binder = Binder(shape, defaults, fills=not isinstance(self.schema, _TypedSchema))
        vars(self).update(
            spec=ToolSpec(self.name, self.description, shape.schema),
            bind=binder.bind,
            vet=binder.vet,
            context_parameter=context,
            is_async=is_async(self.fn),
            __name__=signature.name,
            __doc__=signature.docstring,
            __wrapped__=self.fn,
        )

    def __call__(self, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result_co:
        return self.fn(*args, **kwargs)


class _ToolMethod:
    """`@tool` in the body of a class: each instance has the tool, bound to itself."""

    def __init__(self, function: Callable[..., Any], template: Tool) -> None:
        self.__wrapped__ = function
        self._template = template

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        bound, method = copy.copy(self._template), MethodType(self.__wrapped__, instance)
        vars(bound).update(fn=method, __wrapped__=method)
        return bound

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<method {self._template.name!r}, which is a tool only on an instance>"


class _Decorator(Protocol):
    def __call__(self, fn: Callable[_Rest, _Result], /) -> Tool[_Rest, _Result]: ...


class _Options(TypedDict, total=False):
    name: str | None
    description: str | None
    timeout: float | None
    approval: Approval
    idempotent: bool
    external: bool
    sequential: bool


@overload
def tool(fn: Callable[_Rest, _Result], /, **options: Unpack[_Options]) -> Tool[_Rest, _Result]: ...
@overload
def tool(**options: Unpack[_Options]) -> _Decorator: ...
def tool(
    fn: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    timeout: float | None = None,
    approval: Approval = False,
    idempotent: bool = False,
    external: bool = False,
    sequential: bool = False,
) -> Any:
    """Make a `Tool` of a function, a method or any callable, as `@tool` or `@tool(...)`.

    The name and description default to the function's name and docstring, and the schema comes
    from its annotations. A `RunContext` parameter is injected, and hidden from the model.

    A parameter may be a JSON type, a path, a date, a time, a `timedelta`, a `UUID`, a `Decimal`,
    `bytes` (as base64), an enum, a `Literal`, a collection, a `NamedTuple`, a dataclass, a
    `TypedDict`, a msgspec `Struct`, a pydantic model, or a union of these. Descriptions and bounds
    come from `Annotated` (a string, a `Meta` or a `Field`), or else from a Google, NumPy or Sphinx
    docstring. Arguments may nest 64 levels deep.

    - A number or a boolean in quotes is converted, and so is an array or an object that was sent as
      JSON text. A number is no `str`, and `"nan"` is no `float`.
    - `null` means the default, unless the type takes `None`. A mutable default is copied.
    - Unknown arguments and fields are refused, except by generic classes, and by pydantic models
      that allow them. Generic classes and named tuples take only msgspec's unions.
    - The fixed arguments of a `functools.partial` are hidden from the model and from guards.
    - A result that is no string is sent as JSON. One with no such form is an error result.

    Put `@tool` above other decorators, which must use `functools.wraps`. The options are the
    attributes of `Tool`.

    Raises:
        DefinitionError: For a generator, `*args`, `**kwargs`, a positional-only parameter, or one
            with no type or no JSON form. Only the return type and the context's may be imported
            under `TYPE_CHECKING`.
    """
    options = {"timeout": timeout, "approval": approval, "idempotent": idempotent}
    options |= {"external": external, "sequential": sequential}
    declare = partial(_declare, {"name": name, "description": description, **options})
    return declare if fn is None else declare(fn)


def _declare(options: dict[str, Any], fn: Any) -> Tool | _ToolMethod:
    given = {
        key: value for key, value in options.items() if value is not None and value is not False
    }
    if isinstance(fn, Tool):  # Declaring it anew would drop its approval.
        return replace(fn, **given)
    if not callable(fn):
        raise DefinitionError(
            f"tool() takes a function, not {fn!r:.60}. "
            'Options are keywords, as in @tool(name="search").'
        )
    signature = Signature(fn)
    if signature.needs_instance:
        return _ToolMethod(fn, tool(MethodType(fn, object()), **given))
    prose, descriptions = split_docstring(signature.docstring)
    given = {"name": signature.name, "description": prose} | _inherited(fn) | given
    schema = _typed_schema(signature, descriptions, f"tool {given['name']!r}")
    return Tool(schema=schema, fn=fn, **given)


def _inherited(fn: Callable[..., Any]) -> dict[str, Any]:
    """The options of a tool under a partial or a decorator, which must not lose its approval."""
    if isinstance(fn, Tool):
        return {name: getattr(fn, name) for name in _Options.__annotations__}
    inner = fn.func if isinstance(fn, partial) else getattr(fn, "__wrapped__", None)
    return _inherited(inner) if inner else {}


def _typed_schema(signature: Signature, descriptions: dict[str, str], place: str) -> _TypedSchema:
    context = signature.context_parameter(place)
    shape = signature.shape(place, descriptions, context)
    schema = _TypedSchema(shape.schema)
    schema.shape, schema.context_parameter = shape, context
    return schema


def _declared_shape(schema: Any, signature: Signature, context: str | None, place: str) -> Shape:
    """The shape of a JSON Schema's arguments, without those that it or the function lacks."""
    shape = shape_of(schema, place=place) if isinstance(schema, dict) else None
    if shape is None or shape.schema.get("type", "object") != "object":
        raise DefinitionError(
            f"{place}: the schema must be a dict that describes an object, as in "
            '{"type": "object", "properties": {...}}. To derive it from types, use @tool.'
        )
    listed = shape.schema.get("properties", {})
    is_closed = "properties" in shape.schema and not shape.schema.keys() & _OPENING_KEYWORDS

    def is_known(name: str) -> bool:
        return name != context and signature.takes(name) and (name in listed or not is_closed)

    def bind(arguments: dict[str, Any]) -> Any:
        for name in arguments:
            if not is_known(name):
                raise Mismatch(wording.UNKNOWN_ARGUMENT.format(name=name[:100]))
        return shape.convert(arguments)

    for name in listed:
        if not is_known(name):
            raise DefinitionError(
                f"{place}: the schema has {name!r}, which the function does not take from a "
                "model. Give it a parameter of that name, or **arguments."
            )
    for name in signature.required:
        if name != context and not is_known(name):
            raise DefinitionError(
                f"{place}: the function needs {name!r}, which the schema lacks. "
                "Add it to the schema, give it a default, or annotate it RunContext."
            )
    # OpenAI refuses a schema without these two.
    return Shape({"type": "object", "properties": {}} | shape.schema, bind)


def _check_options(tool: Tool[Any, Any], place: str) -> None:
    timeout = tool.timeout
    if not _is_a_name(tool.name):
        problem = "this is no name. Pass name= with printable text that has no space at either end"
    elif not isinstance(tool.description, str):
        problem = f"the description must be a string, not {tool.description!r:.60}"
    elif not callable(tool.fn):
        problem = f"fn must be a function, not {tool.fn!r:.60}"
    elif timeout is not None and not _is_duration(timeout):
        problem = f"timeout is {timeout!r}. Give a number of seconds above 0, or None for no limit"
    elif not (isinstance(tool.approval, bool) or callable(tool.approval)):
        problem = f"approval is {tool.approval!r}. Give True, False or a function (call, ctx)"
    elif flags := [name for name in _FLAGS if not isinstance(getattr(tool, name), bool)]:
        problem = f"{flags[0]} is {getattr(tool, flags[0])!r}. Give True or False"
    else:
        return
    raise DefinitionError(f"{place}: {problem}.")


def _is_a_name(name: Any) -> bool:
    is_text = isinstance(name, str) and name.isprintable() and name == name.strip()
    return is_text and name not in ("", "<lambda>")


def _is_duration(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < math.inf


def _check_function(fn: Callable[..., Any], signature: Signature, place: str) -> None:
    if is_generator(fn):
        raise DefinitionError(f"{place} yields, but a model reads one result. Return a list.")
    for name, parameter in signature.parameters.items():
        if parameter.kind is Parameter.POSITIONAL_ONLY:
            raise DefinitionError(
                f"{place}: parameter {name!r} is positional-only, but arguments are passed "
                "by name. Remove the `/`, or wrap the function."
            )
