"""A sub-agent as a tool: the assistant hands a question to a librarian.

    python cookbook/sub_agent.py "How many days of holiday do I get?"

The librarian works on a history of its own, and the assistant gets only its answer, so the pages
that it read never fill the assistant's context. One budget covers both.

It needs a stronger model than the embedded one, which does not ask and makes an answer up.
"""

from typing import Literal

from model_flags import chosen_model, command_line

from thena import Agent, Budget, Provider, Step, as_tool, load_prompt, loop, run_sync, tool

HANDBOOK = {
    "holiday": "Staff get 27 days of holiday a year. Up to 5 may be carried over.",
    "expenses": "Claim expenses within 30 days. A meal may cost up to $35.",
    "equipment": "Laptops are replaced every 4 years. Ask the help desk for anything else.",
}


@tool
def read_handbook(chapter: Literal["holiday", "expenses", "equipment"]) -> str:
    """Read a chapter of the staff handbook."""
    return HANDBOOK[chapter]


def help_desk(model: Provider) -> Step:
    prompt = load_prompt("prompts/sub_agent_librarian.md")
    librarian = Agent("librarian", model, prompt, tools=[read_handbook])
    ask = as_tool(loop(librarian), "ask_librarian", "Ask a question about the staff handbook.")
    return loop(Agent("assistant", model, load_prompt("prompts/sub_agent.md"), tools=[ask]))


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("question", nargs="?", default="How many days of holiday do I get?")
    args = parser.parse_args()

    desk = help_desk(chosen_model(args))
    result = run_sync(desk, args.question, budget=Budget(max_chat_calls=8), log=True)
    if result.status != "done":
        raise SystemExit(f"No answer: the run ended as {result.status!r}.")
    print(result.text)


if __name__ == "__main__":
    main()
