"""Only type-checked: a tool keeps the types of its function. Each ignore marks a caught mistake."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import assert_type

from thena import RunContext, Tool, ToolCall, tool


@tool
def add(a: int, b: int = 1) -> int:
    return a + b


def is_costly(call: ToolCall, ctx: RunContext[int]) -> bool:
    return call.name == "fetch"


@tool(name="fetch", timeout=5, approval=is_costly)
async def download(url: str) -> bytes:
    return url.encode()


class Shop:
    plus = add

    @tool(approval=lambda call, ctx: call.arguments["count"] > 3)
    def total(self, count: int) -> float:
        return count * 1.5

    def label(self, text: str) -> str:
        return text


@dataclass
class Holder:
    held: Tool


async def calls() -> None:
    assert_type(add(1, b=2), int)
    assert_type(await download("a"), bytes)
    assert_type(Shop().total(2), float)
    assert_type(Shop.total(Shop(), 2), float)
    assert_type(Shop().plus(1), int)
    assert_type(tool(Shop().label)("a"), str)
    assert_type(replace(add, name="plus")(1), int)
    Holder(add).held(1)

    add("1")  # type: ignore[arg-type]
    Shop().total(number=2)  # type: ignore[call-arg]


tools: Sequence[Tool] = [add, download, Shop().total, Tool("now", "", {}, lambda: 0)]
