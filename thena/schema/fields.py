"""The fields of a function, a dataclass, a Struct or a TypedDict, with their types resolved."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from types import NoneType, SimpleNamespace
from typing import (
    Annotated,
    Any,
    NamedTuple,
    NotRequired,
    Optional,
    Required,
    get_args,
    get_origin,
)

from msgspec import NODEFAULT, UNSET, Struct
from typing_extensions import get_type_hints, is_typeddict


class Field(NamedTuple):
    """A named value that a model supplies: a record's field, or a tool's parameter.

    Attributes:
        name: The keyword that passes it.
        hint: Its type.
        default: `NODEFAULT` if it is required, and `UNSET` if the default is not known.
        factory: Makes the value to pass when the model gives none. Otherwise none is passed.
        description: What a docstring says of it. A description in `hint` comes first.
    """

    name: str
    hint: Any
    default: Any = NODEFAULT
    factory: Callable[[], Any] | None = None
    description: str | None = None


def field_of(name: str, hint: Any, default: Any) -> Field:
    """The field for a parameter of a function or a constructor."""
    if default is inspect.Parameter.empty:
        return Field(name, hint)
    if default is None:
        return Field(name, _or_none(hint), None)
    if is_pydantic_field(default):
        if default.is_required():
            return Field(name, Annotated[hint, default])
        shown = UNSET if default.default_factory else default.default
        factory = partial(default.get_default, call_default_factory=True)
        return Field(name, Annotated[hint, default], shown, factory)
    if isinstance(default, list | dict | set):
        # A call that changes the default must not change it for other runs.
        return Field(name, hint, default, partial(deepcopy, default))
    return Field(name, hint, default)


def is_pydantic_field(value: Any) -> bool:
    """Whether `value` came from `pydantic.Field(...)`."""
    return type(value).__module__ == "pydantic.fields" and hasattr(value, "is_required")


def is_record(cls: type) -> bool:
    """Whether `fields_of` reads this type. Generic classes are left to msgspec."""
    if any(getattr(base, "__parameters__", ()) for base in cls.__mro__):
        return False
    return dataclasses.is_dataclass(cls) or issubclass(cls, Struct) or is_typeddict(cls)


def fields_of(cls: Any) -> list[Field]:
    """What a record is built from, in the order declared."""
    hints = class_hints(cls)
    if is_typeddict(cls):
        return [_key(name, hint, name in cls.__required_keys__) for name, hint in hints.items()]
    if issubclass(cls, Struct):
        names, defaults = cls.__struct_fields__, cls.__struct_defaults__
        defaults = (NODEFAULT,) * (len(names) - len(defaults)) + defaults
        return [Field(name, hints[name], each) for name, each in zip(names, defaults, strict=True)]
    return [
        field_of(name, _without_init_var(hints.get(name, Any)), parameter.default)
        for name, parameter in inspect.signature(cls).parameters.items()
    ]


def layout_of(cls: Any) -> dict[str, Any]:
    """How a Struct class chose to be written as JSON, as options of `Translator.record`."""
    if not issubclass(cls, Struct):
        return {}
    options = ("tag", "tag_field", "array_like", "forbid_unknown_fields")
    layout = {name: getattr(cls.__struct_config__, name) for name in options}
    return {"keys": cls.__struct_encode_fields__, **layout}


def description_of(cls: type) -> str:
    """A class's own docstring, unless `dataclass` made it up from the signature."""
    text = vars(cls).get("__doc__") or ""
    return "" if text.startswith(f"{cls.__name__}(") else inspect.cleandoc(text)


def enclosing_names(owner: Any) -> dict[str, Any]:
    """The local names around the definition of a function or class, while that code still runs."""
    names: dict[str, Any] = {}
    qualified = getattr(owner, "__qualname__", "")
    frame = inspect.currentframe() if "." in qualified else None
    while frame := frame and frame.f_back:
        in_module = frame.f_globals.get("__name__") == getattr(owner, "__module__", "")
        if in_module and qualified.startswith(f"{frame.f_code.co_qualname}."):
            names = {**frame.f_locals, **names}
    return names


def resolve(annotation: Any, owner: Any, names: Mapping[str, Any]) -> Any:
    """The type that one annotation of `owner` names, whatever is wrong with its others."""
    if isinstance(annotation, type):
        return annotation
    module = sys.modules.get(getattr(owner, "__module__", ""))
    module_names = getattr(owner, "__globals__", getattr(module, "__dict__", {}))
    holder = SimpleNamespace(__annotations__={"value": annotation})
    return get_type_hints(holder, module_names, names, include_extras=True)["value"]


def aliased(hint: Any) -> Any:
    """What a `type` statement's alias stands for, with its arguments, or `None` for other hints."""
    alias = get_origin(hint) or hint
    if type(alias).__name__ != "TypeAliasType":  # typing_extensions has a class of its own.
        return None
    return alias.__value__[get_args(hint)] if get_args(hint) else alias.__value__


def class_hints(cls: type) -> dict[str, Any]:
    """The types of a class's fields, which may name the class itself and its local neighbours."""
    nested = {name: value for name, value in vars(cls).items() if isinstance(value, type)}
    names = {**enclosing_names(cls), cls.__name__: cls, **nested}
    return get_type_hints(cls, localns=names, include_extras=True)


def _or_none(hint: Any) -> Any:
    """The schema shows the default of `limit: int = None`, so a model may well send it."""
    inner = _without_notes(hint)
    return hint if inner is Any or NoneType in get_args(inner) else Optional[hint]  # noqa: UP045


def _key(name: str, hint: Any, required: bool) -> Field:
    # With postponed annotations, `__required_keys__` misses these two marks.
    mark = get_origin(_without_notes(hint))
    required = mark is Required or (required and mark is not NotRequired)
    return Field(name, hint, NODEFAULT if required else UNSET)


def _without_notes(hint: Any) -> Any:
    return get_args(hint)[0] if get_origin(hint) is Annotated else hint


def _without_init_var(hint: Any) -> Any:
    return hint.type if isinstance(hint, dataclasses.InitVar) else hint
