"""Did the new prompt help? Two prompts on the same cases, with a verdict and pages.

    python cookbook/compare_prompts.py
    python cookbook/compare_prompts.py --before old.md --after new.md --cases mine.csv

An agent finds the order number in a customer's message, for a program that needs the bare digits.
The new prompt is friendlier. Open the page that is printed last, click a verdict, and then click
"Where they part" to see the model call that differs.

The embedded model is strong enough. It gives the same reply each time, so it needs no --repeats.
"""

import asyncio
from argparse import Namespace
from pathlib import Path

from model_flags import chosen_model, command_line

from thena import Agent, RunResult, Sampling, ThenaError, load_prompt
from thena.evals import Case, Comparison, compare, evaluate, load_cases

HERE = Path(__file__).parent


def found(result: RunResult, case: Case) -> bool:
    return case.expected in result.text


def exact(result: RunResult, case: Case) -> bool:
    return case.expected == result.text.strip()


async def compared(args: Namespace) -> Comparison:
    model, cases, sides = chosen_model(args), load_cases(args.cases), []
    prompts = {side: load_prompt(getattr(args, side).absolute()) for side in ("before", "after")}
    scorers = {"found": found, "exact": exact}
    for side, prompt in prompts.items():
        print(f"Evaluating the prompt {side}, on {len(cases)} cases.", flush=True)
        clerk = Agent("clerk", model, prompt, sampling=Sampling(max_tokens=200))
        folder = args.report / side
        sides.append(await evaluate(clerk, cases, scorers, repeats=args.repeats, report=folder))
        print(f"\n{sides[-1]}\n")
    return compare(*sides, report=args.report)


def main() -> None:
    parser = command_line(__doc__)
    for side in ("before", "after"):
        default = HERE / f"prompts/compare_{side}.md"
        parser.add_argument(f"--{side}", type=Path, default=default, help="a prompt's file")
    parser.add_argument("--cases", default=HERE / "compare_prompts.csv", help="CSV or JSON lines")
    parser.add_argument("--repeats", type=int, default=1, help="how often each case runs")
    parser.add_argument("--report", type=Path, default="report/prompts", help="the pages' folder")
    args = parser.parse_args()

    try:
        print(asyncio.run(compared(args)))
    except ThenaError as error:
        raise SystemExit(f"Error: {error}") from None
    print(f"\nPage: {args.report.absolute() / 'comparison.html'}")


if __name__ == "__main__":
    main()
