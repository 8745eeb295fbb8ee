"""Three analysts at once, and a judge who weighs what they say.

    python cookbook/analysts_and_judge.py "Should our bakery open on Sundays?"

No analyst sees another. Their opinions reach the judge in the order declared, each under its
author's name, and the judge's ruling is a typed value.

It needs a stronger model than the embedded one, whose ruling fits the type but gives no reason.
"""

from dataclasses import dataclass
from typing import Literal

from model_flags import chosen_model, command_line

from thena import Agent, Provider, Step, load_prompt, parallel, run_sync, seq

ANGLES = ("cost", "risk", "customers")


@dataclass
class Ruling:
    reason: str  # It comes first, so that the model reasons before it decides.
    decision: Literal["yes", "no"]


def panel(model: Provider) -> Step:
    brief = load_prompt("prompts/analysts_and_judge_analyst.md")
    analysts = [
        Agent(angle, model, brief.format(angle=angle), output_to="memory") for angle in ANGLES
    ]
    judge = Agent("judge", model, load_prompt("prompts/analysts_and_judge_judge.md"), output=Ruling)
    return seq(parallel(*analysts), judge)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("question", nargs="?", default="Should our bakery open on Sundays?")
    args = parser.parse_args()

    result = run_sync(panel(chosen_model(args)), args.question, log="verbose")
    if result.status != "done":
        raise SystemExit(f"No ruling: the run ended as {result.status!r}.")
    ruling = result.output_as(Ruling)
    print(f"{ruling.decision}: {ruling.reason}")


if __name__ == "__main__":
    main()
