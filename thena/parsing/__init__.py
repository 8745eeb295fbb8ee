"""Text to reasoning, content and tool calls. Pure: no I/O."""

from thena.parsing.cursor import Cursor
from thena.parsing.formats import DEFAULT_PARSERS
from thena.parsing.parser import Parser
from thena.parsing.scanner import Rescued, rescue

__all__ = ["DEFAULT_PARSERS", "Cursor", "Parser", "Rescued", "rescue"]
