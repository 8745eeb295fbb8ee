"""Plan, read and review until approved, on typed state.

    python cookbook/plan_read_review.py "What does model_flags.py do?" --folder cookbook

The plan goes to memory, so the others read it as context and not as speech. The inner loop lets
the reader open files until it answers, and the outer one sends it back until the reviewer approves.
The model may read, and so is sent, any file in the folder.

It needs a stronger model than the embedded one, which opens the file but never gets to approval.
"""

from dataclasses import dataclass
from pathlib import Path

from model_flags import chosen_model, command_line

from thena import Agent, Provider, RunContext, Workflow, load_prompt, loop, run_sync, seq, tool


@dataclass
class Review:
    approved: bool = False
    findings: str = ""


@tool
def read_file(path: str, ctx: RunContext[Review, Path]) -> str:
    """Read a file of the project, or list one of its folders."""
    place = (ctx.data / path).resolve()
    if not place.is_relative_to(ctx.data):
        raise PermissionError(f"{path} is outside the project")
    if place.is_dir():
        return "\n".join(sorted(child.name for child in place.iterdir()))
    with place.open(encoding="utf-8-sig") as file:
        return file.read(20_000) + ("\n[The rest is left out.]" if file.read(1) else "")


def note_findings(response: str, ctx: RunContext[Review]) -> None:
    ctx.state.findings = response


def note_verdict(response: str, ctx: RunContext[Review]) -> None:
    ctx.state.approved = response.lstrip().startswith("APPROVED")


def review_workflow(model: Provider) -> Workflow[Review]:
    def agent(role: str, **options) -> Agent[Review]:
        return Agent(role, model, load_prompt(f"prompts/plan_read_review_{role}.md"), **options)

    planner = agent("planner", output_to="memory")
    reader = agent("reader", tools=[read_file], after_response=note_findings)
    reviewer = agent("reviewer", after_response=note_verdict)
    rounds = loop(loop(reader), reviewer, until=lambda ctx: ctx.state.approved, max_iterations=3)
    return Workflow("review", seq(planner, rounds), state=Review)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("question")
    parser.add_argument("--folder", type=Path, required=True, help="what the model may read")
    args = parser.parse_args()
    if not args.folder.is_dir():
        parser.error(f"{args.folder} is not a folder")

    review = review_workflow(chosen_model(args))
    result = run_sync(review, args.question, data=args.folder.resolve(), log=True)
    print(result.state.findings)
    if not result.state.approved:
        raise SystemExit(f"Not approved ({result.status}): {result.text}")


if __name__ == "__main__":
    main()
