"""Text to reasoning, content and tool calls. Pure: no I/O."""

from thena.parsing.scanner import DEFAULT_PARSERS, Parser, Rescued, rescue

__all__ = ["DEFAULT_PARSERS", "Parser", "Rescued", "rescue"]
