"""Where in the user's code an exception was raised."""

import asyncio
import concurrent
import os
from traceback import FrameSummary, format_list, walk_tb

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
    line = "" if isinstance(error, FatalToolError) else None
    frames = [
        FrameSummary(code.co_filename, number, code.co_name, lookup_line=False, line=line)
        for frame, number in walk_tb(error.__traceback__)
        if not (code := frame.f_code).co_filename.startswith(_PLUMBING)
    ]
    lines = "".join(format_list(frames[-_MAX_FRAMES:]))
    text = f"Traceback (most recent call last):\n{lines}{type(error).__name__}"
    return {"traceback": text} if frames else {}
