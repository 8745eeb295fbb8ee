"""Prompts that live in Markdown files."""

import sys
from os import PathLike
from pathlib import Path

from thena.errors import DefinitionError


def load_prompt(path: str | PathLike[str]) -> str:
    """The text of a UTF-8 prompt file, whichever system saved it.

    A relative path starts at the folder of the calling file, or at the working directory in a
    notebook or the REPL.
    """
    caller = sys._getframe(1).f_globals.get("__file__", "")
    file = (Path(caller).parent / path).absolute()
    try:
        text = file.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise DefinitionError(
            f"load_prompt: there is no file {file}. A relative path starts at the folder of "
            "the file that calls load_prompt, or at the working directory in a notebook."
        ) from None
    except UnicodeDecodeError as error:
        raise DefinitionError(f"load_prompt: {file} is not UTF-8. Save it as UTF-8.") from error
    except (OSError, ValueError) as error:
        raise DefinitionError(f"load_prompt: {file} can't be read ({error}).") from error
    if not text.strip():
        raise DefinitionError(f"load_prompt: {file} is empty. Write the prompt in it.")
    return text
