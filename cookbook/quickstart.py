"""A real model answers a question by calling tools.

    python cookbook/quickstart.py
    python cookbook/quickstart.py "What is 1234 times 5678?"
    python cookbook/quickstart.py --server ollama --model qwen2.5:7b

With no flags it runs Granite 350M on this machine, which needs the `local` extra and, the first
time, a download of about 715 MB. That model is tiny: ask it plain things.
"""

from model_flags import chosen_model, command_line

from thena import Agent, ThenaError, load_prompt, loop, run_sync, tool

# No model has read this, so only the tool can answer.
LOCKER_CODES = {7: "9265", 12: "4817", 31: "3094"}


@tool
def locker_code(locker: int) -> str:
    """Get the code of a locker."""
    if locker not in LOCKER_CODES:
        raise LookupError(f"there is no locker {locker}")
    return LOCKER_CODES[locker]


@tool
def multiply(a: int, b: int) -> int:
    """Multiply two numbers."""
    return a * b


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("question", nargs="?", default="What are the codes of lockers 12 and 31?")
    parser.add_argument("--report", default="report", help="the folder for the run's report")
    args = parser.parse_args()

    print(f"Question: {args.question}", flush=True)
    try:
        prompt = load_prompt("prompts/quickstart.md")
        assistant = Agent("assistant", chosen_model(args), prompt, tools=[locker_code, multiply])
        result = run_sync(loop(assistant), args.question, log=True, report=args.report)
    except ThenaError as error:
        raise SystemExit(f"Error: {error}") from None

    if result.status == "done":
        print(f"Answer: {result.text}")
    if result.report_path:
        print(f"Report: {result.report_path.with_suffix('.html').absolute()}", flush=True)
    if result.status != "done":
        raise SystemExit(f"No answer: the run ended as {result.status!r}. The report shows why.")


if __name__ == "__main__":
    main()
