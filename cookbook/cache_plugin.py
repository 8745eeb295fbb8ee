"""A plugin that answers a repeated model call from memory.

    python cookbook/cache_plugin.py "What is the capital of Norway?"

The question is asked twice. The second answer is recorded like any other, but no model is called
and no budget is charged.

The embedded model is enough for it.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from hashlib import sha256

import msgspec
from model_flags import chosen_model, command_line

from thena import Agent, App, ChatRequest, Plugin, Provider, Reply, RunContext, load_prompt


def reply_cache(*, scope: Callable[[RunContext], str], size: int = 1000) -> Plugin:
    """Keep the `size` replies that were used last.

    A request does not name its model or its user, so `scope(ctx)` must: only calls of one scope
    share replies. Tools still run, since a cached reply only asks for them.
    """
    replies: OrderedDict[bytes, Reply] = OrderedDict()

    async def chat(request: ChatRequest, ctx: RunContext, call_next) -> Reply:
        # The path tells two agents apart, which may send the same words to different models.
        asked = (request.messages, request.tools, request.sampling, request.output_schema)
        key = sha256(msgspec.json.encode((scope(ctx), request.path, asked))).digest()
        if key in replies:
            replies.move_to_end(key)
            ctx.annotate(cache="hit")
            return replies[key]
        reply = await call_next(request)
        if reply.finish == "stop" and (reply.content.strip() or reply.tool_calls):
            replies[key] = reply
            if len(replies) > size:
                replies.popitem(last=False)
        return reply

    return Plugin("reply_cache", chat=chat)


async def ask_twice(model: Provider, question: str) -> None:
    assistant = Agent("assistant", model, load_prompt("prompts/cache_plugin.md"))
    async with App(assistant, plugins=[reply_cache(scope=lambda ctx: ctx.data)]) as app:
        for _ in range(2):
            result = await app.run(question, data="tenant-1")
            print(f"{result.text} (model calls: {result.usage.chat_calls})")


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("question", nargs="?", default="What is the capital of Norway?")
    args = parser.parse_args()
    asyncio.run(ask_twice(chosen_model(args), args.question))


if __name__ == "__main__":
    main()
