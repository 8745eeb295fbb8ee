"""What thena costs over a bare aiohttp loop, beside four peers.

    python -m tests.benchmarks.compare [overhead] [scale] [features] [peers] [--rounds 7]

Each measurement is a fresh process that checks every answer. Contenders take turns within a round,
and a figure is the median of the rounds' ratios to the floor, with the least and the greatest.
"""

import argparse
import json
import os
import platform
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tests.benchmarks.chart import bar_chart
from tests.servers.installs import cached, execute

HERE = Path(__file__).absolute().parent
# By default glibc maps and unmaps asyncio's buffer for each read, until the process happens to
# free a larger block. With its thresholds fixed, no contender pays for that.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "4000000", "MALLOC_TRIM_THRESHOLD_": "8000000"}


class Contender(NamedTuple):
    name: str
    script: str
    packages: tuple = ()  # A peer gets an environment of its own.
    checkout: Path = HERE.parents[1]


class Row(NamedTuple):
    """A scenario of `contenders/harness.py`, the figure to take from it, and what is turned on."""

    name: str
    scenario: str
    unit: str = "us"
    variant: str = ""


FLOOR, THENA = Contender("floor", "floor"), Contender("thena", "ours")
PEERS = [
    Contender("agno", "agno_peer", ("agno", "openai")),
    Contender("LangGraph", "langgraph_peer", ("langgraph", "langchain", "langchain-openai")),
    Contender("openai-agents", "openai_agents_peer", ("openai-agents", "openai[aiohttp]")),
    Contender("pydantic-ai", "pydantic_ai_peer", ("pydantic-ai-slim[openai]",)),
]

TURN, LONG = Row("A turn", "turn"), Row("A turn of a 200-call run", "turn-200")
BURST, COLD = Row("A streamed chunk, in a burst", "chunk"), Row("Cold start", "cold", "ms")
TABLES = {
    "overhead": [
        TURN,
        LONG,
        BURST,
        Row("A streamed chunk, 2 ms apart", "chunk-300-2"),
        Row("1,000 runs at once: CPU", "fanout-1000"),
        Row("1,000 runs at once: memory", "fanout-1000", "kB"),
        COLD,
        Row("A turn with a report", "turn", variant="report"),
        Row("The longest stall in 2,000 turns with a report", "stall_turns", "ms", "report"),
        Row("A thread's turn", "thread"),
        Row("A chunk to a front end", "front_end"),
    ],
    "scale": [
        LONG,
        Row("A turn of a 2,000-call run", "turn-2000"),
        Row("An item of 1,000", "items-1000"),
        Row("An item of 10,000", "items-10000"),
        # A closed connection keeps its port for a minute, and a machine has about 28,000 of them.
        Row("A run of 1,000, on 1,000 connections", "fanout-1000", variant="pooled"),
        Row("A run of 10,000, on 1,000 connections", "fanout-10000", variant="pooled"),
    ],
    "features": [
        *(
            Row(f"A turn with {variant}", "turn", variant=variant)
            for variant in ("Ollama", "OpenAIResponses", "Anthropic", "checkpoints")
        ),
        Row("The longest stall in 10,000 items", "stall_items", "ms"),
        Row("The same with a report", "stall_items", "ms", "report"),
        Row(
            "The longest stall in 50 results of 100 kB with a report", "stall_texts", "ms", "report"
        ),
    ],
    "peers": [TURN, LONG, BURST, COLD],
}


def python_of(contender):
    def install(folder):
        execute(sys.executable, "-m", "venv", folder)
        execute(folder / "bin/python", "-m", "pip", "install", *contender.packages)

    if not contender.packages:
        return sys.executable
    return cached(contender.script, contender.packages, install) / "bin/python"


def versions(contender):
    names = [name.partition("[")[0] for name in contender.packages or ("aiohttp", "msgspec")]
    code = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
    found = execute(python_of(contender), "-c", code, *names).split()
    return ", ".join(map(" ".join, zip(names, found, strict=True)))


@contextmanager
def model_server():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, HERE / "model_server.py", str(port)]
    with subprocess.Popen(command, env=os.environ | ALLOCATOR) as server:
        try:
            while server.poll() is None and not is_listening(port):
                time.sleep(0.05)
            yield port
        finally:
            server.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def measure(contender, scenario, variant, port):
    script = HERE / "contenders" / f"{contender.script}.py"
    settings = os.environ | ALLOCATOR | {"PYTHONPATH": str(contender.checkout)}
    settings.pop("PYTHONDONTWRITEBYTECODE", None)  # A cold start is no first start.
    with tempfile.TemporaryDirectory() as folder:
        command = python_of(contender), script, str(port), scenario, variant
        return json.loads(execute(*command, cwd=folder, env=settings))


def sample(contenders, rows, port, rounds):
    """For each contender, scenario and variant, the figures of each round."""
    samples = defaultdict(list)
    for contender in contenders:
        measure(contender, "cold", "", port)  # Compiles its bytecode.
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr, flush=True)
        for case in dict.fromkeys((row.scenario, row.variant) for row in rows):
            for contender in contenders if number % 2 else reversed(contenders):
                samples[contender, *case].append(measure(contender, *case, port))
    return samples


def figures(samples, contender, row):
    return [one[row.unit] for one in samples[contender, row.scenario, row.variant]]


def ratios(samples, contender, row):
    pairs = zip(figures(samples, contender, row), figures(samples, FLOOR, row), strict=True)
    return [value / floor for value, floor in pairs]


def print_table(contenders, rows, samples):
    def cell(contender, row):
        if contender is FLOOR:
            return f"{float(f'{median(figures(samples, FLOOR, row)):.3g}'):g} {row.unit}"
        found = ratios(samples, contender, row)
        digits = 2 if median(found) < 5 else 1
        return f"{median(found):.{digits}f} ({min(found):.{digits}f}-{max(found):.{digits}f})"

    lines = [["", *(one.name for one in contenders)], ["---"] * (len(contenders) + 1)]
    lines += ([row.name, *(cell(one, row) for one in contenders)] for row in rows)
    print("", *(f"| {' | '.join(line)} |" for line in lines), "", sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)} (default: all)")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--rows", default="", help="only the rows with this text in their names")
    parser.add_argument("--beside", type=Path, help="another checkout of thena, to measure too")
    parser.add_argument("--chart", type=Path, help="where to draw the peers' turns, as SVG")
    args = parser.parse_args()
    if unknown := set(args.tables) - set(TABLES):
        parser.error(f"no table named {unknown.pop()}")
    ours = [FLOOR, THENA]
    if args.beside:
        if not (args.beside / "thena").is_dir():
            parser.error(f"{args.beside} is no checkout of thena")
        ours.append(Contender(str(args.beside), "ours", checkout=args.beside.absolute()))
    most_files = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1] % 2**63, 65536)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, {versions(FLOOR)}")
    with model_server() as port:
        for name in args.tables or TABLES:
            if not (rows := [row for row in TABLES[name] if args.rows in row.name]):
                continue
            peers = PEERS if name == "peers" else []
            for peer in peers:
                print(f"{peer.name}: {versions(peer)}")
            samples = sample(ours + peers, rows, port, args.rounds)
            print_table(ours + peers, rows, samples)
            if args.chart and peers and TURN in rows:
                costs = {one.name: median(ratios(samples, one, TURN)) for one in ours + peers}
                args.chart.write_text(bar_chart("CPU a turn, as a multiple of the floor", costs))


if __name__ == "__main__":
    main()
