"""`thena view`: read saved reports in a browser."""

import asyncio
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from thena.errors import ReportError
from thena.viewer.loopback import listen, serving, url_of
from thena.viewer.saved import SavedReports


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "dir",
        nargs="?",
        type=Path,
        default=Path("report"),
        help="a folder of reports, or the folder of one run (default: report)",
    )
    parser.add_argument(
        "--port", type=int, default=4101, help="0 takes any free port (default: %(default)s)"
    )


def run(args: Namespace) -> int:
    """Serve until interrupted."""
    with suppress(KeyboardInterrupt):
        asyncio.run(_serve(args.dir, args.port))
    return 0


async def _serve(folder: Path, port: int) -> None:
    if not folder.is_dir():
        raise ReportError(
            f"{str(folder)!r} is not a folder. Name the one that you gave as report=."
        )
    with listen(port, option="--port ") as listener:
        async with serving(listener, SavedReports(folder).routes()):
            print(f"Reports are at {url_of(listener)} until you press Ctrl+C.", flush=True)
            await asyncio.Event().wait()
