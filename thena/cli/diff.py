"""`thena diff`: where two recorded runs part."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", type=Path, help="a run's folder, or its report.json")
    parser.add_argument("b", metavar="B", type=Path, help="the run to compare it with")
    parser.add_argument("--html", metavar="FILE", type=Path, help="write them side by side")


def run(args: Namespace) -> int:
    """The status is 1 if the runs differ."""
    from thena.evals import diff

    found = diff(args.a, args.b)
    print(found)
    if args.html:
        print(f"\nThe page is {found.write_html(args.html)}")
    return 1 if found else 0
