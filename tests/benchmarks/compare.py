"""What thena costs over a bare aiohttp loop, beside four peers.

    python -m tests.benchmarks.compare [overhead] [scale] [features] [peers] [--rounds 7]

In a round each contender is a fresh process that checks every answer. They take turns of 50 ms or
more, since a shared machine's speed drifts within seconds. A figure is the median of the rounds'
ratios to the floor, with the least and the greatest.
"""

import argparse
import json
import os
import platform
import re
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tests.benchmarks.chart import bar_chart
from tests.servers.installs import cached, execute

HERE = Path(__file__).absolute().parent
# By default glibc maps and unmaps asyncio's buffer for each read, until the process happens to
# free a larger block. With its thresholds fixed, no contender pays for that.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "4000000", "MALLOC_TRIM_THRESHOLD_": "8000000"}
SAMPLING_SECONDS = 1.0  # For each contender, in each round of a row.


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
        Row("A run of 1,000, on 100 connections", "queued-1000", variant="pooled"),
        Row("A run of 10,000, on 100 connections", "queued-10000", variant="pooled"),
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


@contextmanager
def started(contender, scenario, variant, port):
    command = python_of(contender), HERE / "contenders" / f"{contender.script}.py"
    settings = os.environ | ALLOCATOR | {"PYTHONPATH": str(contender.checkout)}
    settings.pop("PYTHONDONTWRITEBYTECODE", None)  # A cold start is no first start.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [*command, str(port), scenario, variant], cwd=folder, env=settings, **pipes
        ) as process,
    ):
        yield process


def measure(contenders, scenario, variant, port):
    """Each contender's figures. Only one of their processes is at work at any time."""
    with ExitStack() as stack:
        processes, lines = {}, {}
        for contender in contenders:
            processes[contender] = stack.enter_context(started(contender, scenario, variant, port))
            lines[contender] = processes[contender].stdout.readline()
        ends = time.monotonic() + SAMPLING_SECONDS * len(contenders)
        while set(lines.values()) == {"waiting\n"} and time.monotonic() < ends:
            for contender, process in processes.items():
                process.stdin.write("\n")
                lines[contender] = process.stdout.readline()
        for contender, process in processes.items():
            lines[contender] = process.communicate()[0] or lines[contender]
            if process.returncode:
                sys.exit(f"{contender.name} failed in {scenario}.")
    return {contender: json.loads(line.splitlines()[-1]) for contender, line in lines.items()}


def sample(contenders, rows, port, rounds):
    """For each contender, scenario and variant, the measurements of each round."""
    samples = defaultdict(lambda: [[] for _ in range(rounds)])
    measure(contenders, "cold", "", port)  # Compiles their bytecode.
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr, flush=True)
        order = contenders if number % 2 else contenders[::-1]
        for case in dict.fromkeys((row.scenario, row.variant) for row in rows):
            ends = time.monotonic() + SAMPLING_SECONDS * len(contenders)
            while time.monotonic() < ends:  # Only a cold start is short enough to come again.
                for contender, found in measure(order, *case, port).items():
                    samples[contender, *case][number].append(found)
    return samples


def figures(samples, contender, row):
    rounds = samples[contender, row.scenario, row.variant]
    return [median(one[row.unit] for one in measured) for measured in rounds]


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
    parser.add_argument("--rows", default="", help="only the rows whose names match this pattern")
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
            if not (rows := [row for row in TABLES[name] if re.search(args.rows, row.name)]):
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
