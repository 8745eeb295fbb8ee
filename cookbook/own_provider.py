"""A provider of your own: llama-server's raw /completion API, with a ChatML prompt.

    llama-server -m model.gguf --port 8080
    python cookbook/own_provider.py "What is 20 plus 22?" --url http://127.0.0.1:8080

It needs a running llama-server with a ChatML model, such as Qwen or SmolLM2. The provider only
turns a request into JSON and the answer into a Reply. Retries and clear errors come from
post_json, and tool calling, validation, budgets and reports from the runner.
"""

from argparse import ArgumentParser, RawDescriptionHelpFormatter
from dataclasses import dataclass

from thena import (
    Agent,
    ChatRequest,
    Provider,
    Reply,
    ThenaError,
    Usage,
    load_prompt,
    loop,
    post_json,
    run_sync,
    tool,
)


@dataclass
class Completion:
    content: str
    stop_type: str
    tokens_evaluated: int
    tokens_predicted: int


class RawLlama(Provider):
    model = "llama-server"
    tool_mode = "constrained"  # The API knows nothing of tools, but it can enforce a schema.

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")

    async def chat(self, request: ChatRequest) -> Reply:
        turns = (f"<|im_start|>{m.role}\n{m.content}<|im_end|>\n" for m in request.messages)
        body = {
            "prompt": "".join(turns) + "<|im_start|>assistant\n",
            "n_predict": request.sampling.max_tokens or 256,
            "temperature": request.sampling.temperature or 0,
            **({"json_schema": request.output_schema} if request.output_schema else {}),
        }
        answer, attempts = await post_json(
            f"{self.url}/completion", body, into=Completion, session=request.session
        )
        return Reply(
            answer.content,
            finish="length" if answer.stop_type == "limit" else "stop",
            usage=Usage(
                input_tokens=answer.tokens_evaluated, output_tokens=answer.tokens_predicted
            ),
            attempts=attempts,
        )


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def main() -> None:
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("question", nargs="?", default="What is 20 plus 22?")
    parser.add_argument("--url", default="http://127.0.0.1:8080", help="llama-server's address")
    args = parser.parse_args()

    agent = Agent("adder", RawLlama(args.url), load_prompt("prompts/own_provider.md"), tools=[add])
    try:
        result = run_sync(loop(agent), args.question, log=True)
    except ThenaError as error:
        raise SystemExit(f"Error: {error}") from None
    if result.status != "done":
        raise SystemExit(f"No answer: the run ended as {result.status!r}.")
    print(result.text)


if __name__ == "__main__":
    main()
