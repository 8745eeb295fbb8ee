"""`thena compare`: whether one stored evaluation is worse than another."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from thena.errors import DefinitionError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("before", type=Path, help="the folder of the baseline")
    parser.add_argument("after", type=Path, help="the folder of the evaluation to judge")
    parser.add_argument("--report", type=Path, metavar="DIR", help="write the pages there")
    parser.add_argument(
        "--scorer",
        action="append",
        metavar="NAME",
        help="let only this one decide the exit status; may be repeated (default: the baseline's)",
    )


def run(args: Namespace) -> int:
    """The status is 1 after a worse verdict, or if what should decide is not all there."""
    from thena.evals import compare

    comparison = compare(args.before, args.after, report=args.report)
    page = f"\nPage: {args.report.absolute() / 'comparison.html'}" if args.report else ""
    print(f"{comparison}{page}")
    deciding = args.scorer or comparison.before.scorers
    if missing := [name for name in deciding if name not in comparison]:
        raise DefinitionError(
            f"The scorer {missing[0]!r} is not on both sides. "
            f"Give --scorer one of {list(comparison)}."
        )
    if not (comparison.before.finished and comparison.after.finished):
        print("thena compare: An evaluation is unfinished. Run it again.", file=sys.stderr)
        return 1
    return int(any(comparison[name].verdict == "worse" for name in deciding))
