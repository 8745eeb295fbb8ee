"""Annotations that were written as strings, as the types that they name."""

import inspect
import sys
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, get_args, get_origin

from typing_extensions import get_type_hints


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
