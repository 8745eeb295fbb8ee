"""Where in the user's code an exception was raised."""

import asyncio
import concurrent
import os
from linecache import getline
from pathlib import PurePath
from traceback import FrameSummary, format_list, walk_tb
from types import FrameType

from thena.errors import FatalToolError

_MAX_FRAMES = 50
_PLUMBING = tuple(
    folder + os.sep
    for folder in (
        os.path.dirname(os.path.dirname(__file__)),
        *asyncio.__path__,
        *concurrent.__path__,
    )
)


def traceback_of(error: BaseException) -> dict[str, str]:
    """A node's `traceback` field, or nothing if only thena's own code was under way.

    It leaves out the error's words, which a hook may yet replace, and its cause, which is private.
    """
    # The line that raises a FatalToolError may spell its cause out.
    has_lines = not isinstance(error, FatalToolError)
    frames = [
        (frame, number)
        for frame, number in walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith(_PLUMBING)
    ]
    lines = "".join(format_list([_summary(*one, has_lines) for one in frames[-_MAX_FRAMES:]]))
    text = f"Traceback (most recent call last):\n{lines}{type(error).__name__}"
    return {"traceback": text} if frames else {}


def _summary(frame: FrameType, number: int, has_line: bool) -> FrameSummary:
    """A file is named from its top package on, since a report is committed and shared."""
    code, module = frame.f_code, str(frame.f_globals.get("__name__"))
    file = PurePath(code.co_filename)
    depth = module.count(".") + 1 + (file.stem == "__init__")
    line = getline(code.co_filename, number or 0, frame.f_globals) if has_line else ""
    return FrameSummary("/".join(file.parts[-depth:]), number, code.co_name, line=line)
