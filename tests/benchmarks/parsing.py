"""Show that parsing takes linear time on hostile replies, whole and streamed.

Each reply is read at 100 kB and at 1 MB. Linear time gives a ratio near 10, and quadratic time
one near 100. A ratio under 10 means that a limit, or a fixed cost, takes over.

    python -m tests.benchmarks.parsing [--chunk 4]
"""

import argparse
import sys
import time
from functools import partial

from tests.parsing.replies import TOOLS, streamed
from thena.parsing import rescue

SIZES = (100_000, 1_000_000)
WORST_RATIO = 30
NOTE = '<tool_call>{"name": "write_note", "arguments": {"path": "a", "body": '

# What comes first, what is repeated, and what comes last.
REPLIES = [
    *(("", unit, "") for unit in ("{", "[", "<", "`", '"', "'", " ", "\n", "plain words. ")),
    *(("", unit, "") for unit in ("<tool_call>", "<tool_call> x ", "<tool_call>{</tool_call>")),
    *(("", unit, "") for unit in ("<think>", "a <think>b", "</think>", "<think>a</think>")),
    *(("", unit, "") for unit in ('{"', '{"a":', '{"a":1}', "{'a':'", '[{"a":[', "```\n", "`a` ")),
    *(("", unit, "") for unit in ("inventory\n", "inventory{", "[inventory(", "Action: ")),
    *(("", unit, "") for unit in ("<function=", "[TOOL_CALLS]", "<|channel|>", "<too", "<|")),
    ("", '```json\n{"a":"\n```\n', ""),
    ("", '<tool_call>{"name": "inventory"}</tool_call>', ""),
    *(("", unit, "") for unit in ("]<]minimax[>[", "]<]minimax[>[<tool_call>", "<｜DSML｜ calls>")),
    *(("", unit, "") for unit in ('<function name="', "<|open|>", "<|open|>tools<|sep|>", "to=")),
    *(("", unit, "") for unit in ("<|tools_prefix|>", "<atem:invoke ", "<|close|>message<|sep|>")),
    *(("", unit, "") for unit in ("\nto=user<|message|>", "<a:tool>", "<inventory>", "[a_call]")),
    ("<think>", "<|tool_calls_section_begin|>", ""),
    ("<tool_call>inventory<tool_sep>", "<arg_key><", ""),
    ('<function name="inventory"><param name="aisle">', "<![CDATA[]]>", ""),
    (']<]minimax[>[<invoke name="inventory">', "]<]minimax[>[<a>]<]minimax[>[</a>", ""),
    ('<|open|>call tool="inventory"<|sep|>', '<|open|>argument key="aisle"<|sep|>', ""),
    ("[inventory(aisle=[", "((1,),(2)),", "])]"),
    ("{", " ", ""),
    ("<tool_call>", " ", ""),
    ("<tool_call>", "a", ""),
    ("<think>", "</thin", ""),
    ("<think>", "`</think>", ""),
    ("<function=inventory><parameter=aisle>", "</parameter>a", ""),
    ("<function=inventory><parameter=aisle>", "><parameter=", ""),
    ("<function=inventory><parameter=aisle>", "a<parameter=a> b", "</parameter></function>"),
    ("<|tool_call>call:inventory{", "<escape>", ""),
    ("<function_calls>", "inventory()\n", ""),
    ("<tool_call>", '{"name":"a"}', ""),
    ("[", "inventory(),", "]"),
    ("[", '{"name":"inventory"},', "]"),
    (NOTE + '"', "A line.\\n", '"}}</tool_call>'),
    (NOTE + "'", "it\\'s ", "'}}</tool_call>"),
    (NOTE + "[", "[],", "]}}</tool_call>"),
]


def seconds(read):
    """The least processor time of three readings."""
    times = []
    for _ in range(3):
        start = time.process_time()
        read()
        times.append(time.process_time() - start)
    return min(times)


def measure(reply, chunk):
    """For the whole reply and for its stream: the seconds for 1 MB, and their ratio to 100 kB's."""
    first, unit, last = reply
    texts = [first + unit * (size // len(unit)) + last for size in SIZES]
    streams = [[text[at : at + chunk] for at in range(0, len(text), chunk)] for text in texts]
    whole = [seconds(partial(rescue, text, TOOLS)) for text in texts]
    stream = [seconds(partial(streamed, chunks)) for chunks in streams]
    return [(large, large / small) for small, large in (whole, stream)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--chunk", type=int, default=4, help="characters in a streamed chunk")
    chunk = parser.parse_args().chunk
    print(f"{'reply':<60}{'whole':>8}{'ratio':>7}{'streamed':>10}{'ratio':>7}")
    results = []
    for reply in REPLIES:
        whole, stream = measure(reply, chunk)
        results += [whole, stream]
        label = f"{reply[0][-20:]!r} + {reply[1][:26]!r} * n"
        print(f"{label:<60}{whole[0]:7.3f}s{whole[1]:7.1f}{stream[0]:9.3f}s{stream[1]:7.1f}")
    slowest, steepest = map(max, zip(*results, strict=True))
    print(f"Slowest megabyte: {slowest:.2f} s. Steepest ratio: {steepest:.1f}.")
    return int(steepest > WORST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
