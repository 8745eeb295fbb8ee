"""Text to reasoning, content and tool calls. Pure: no I/O.

The scanner passes over a reply once. It stops at each opener, and tries the readers that it may
announce: a parser finds calls, and a passage is a stretch, such as reasoning, that has none.
Readers move a cursor, and do not know whether the reply is whole or still arriving.
"""

# To read in this order:
#
#   formats, tags                       the tables of what is recognised
#   scanner, chain                      the pass, and its index of openers
#   parser, cursor, markers             what a reader is, and what it reads with
#   marked, unmarked, harmony, passages the readers
#   unknown                             the last resort, for markup that none of them reads
#   literals, json_calls, xml_arguments the bodies that many formats share
#   xml_trees                           arguments as nested tags

from thena.parsing.cursor import Cursor
from thena.parsing.formats import DEFAULT_PARSERS
from thena.parsing.parser import Parser
from thena.parsing.scanner import Rescued, rescue

__all__ = ["DEFAULT_PARSERS", "Cursor", "Parser", "Rescued", "rescue"]
