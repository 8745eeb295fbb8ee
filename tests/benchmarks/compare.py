"""What thena costs over a bare aiohttp loop, beside four peers.

    python -m tests.benchmarks.compare [overhead] [features] [scale] [stalls] [--rounds 9]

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
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from tests.benchmarks.chart import bar_chart
from tests.servers.installs import cached, execute

HERE = Path(__file__).parent
# A closed connection keeps its port for a minute, and a machine has about 28,000 of them.
REST_SECONDS = {"wider": 65}


@dataclass(frozen=True)
class Contender:
    name: str
    script: str
    variant: str = ""
    packages: tuple = ()  # A peer gets an environment of its own.


FLOOR, THENA = Contender("floor", "floor"), Contender("thena", "ours")
AGENTS = ("openai-agents", "openai[aiohttp]")
PEERS = [
    Contender("agno", "agno_peer", packages=("agno", "openai")),
    Contender("LangGraph", "langgraph_peer", "", ("langgraph", "langchain", "langchain-openai")),
    Contender("openai-agents", "openai_agents_peer", packages=AGENTS),
    Contender("openai-agents on aiohttp", "openai_agents_peer", "aiohttp", AGENTS),
    Contender("pydantic-ai", "pydantic_ai_peer", packages=("pydantic-ai-slim[openai]",)),
]
VARIANTS = {
    variant: Contender(f"thena, {variant}", "ours", variant)
    for variant in ("ollama", "responses", "anthropic", "report", "sqlite", "fsync")
}

# For each table: its contenders, and for each column the scenario and the figure to take from it.
TABLES = {
    "overhead": (
        [FLOOR, THENA, *PEERS],
        {
            "turn": ("turn", "us_per_turn"),
            "long": ("long", "us_per_turn_200"),
            "stream, burst": ("stream", "us_per_chunk"),
            "stream, paced": ("stream", "us_per_paced_chunk"),
            "fanout": ("fanout", "us_per_run_1000"),
            "fanout memory": ("fanout", "kb_per_run_1000"),
            "cold": ("cold", "first_run_ms"),
        },
    ),
    "features": ([FLOOR, THENA, *VARIANTS.values()], {"turn": ("turn", "us_per_turn")}),
    "scale": (
        [FLOOR, THENA],
        {
            "200 turns": ("long", "us_per_turn_200"),
            "2,000 turns": ("longer", "us_per_turn_2000"),
            "1,000 runs": ("fanout", "us_per_run_1000"),
            "10,000 runs": ("wider", "us_per_run_10000"),
            "1,000 items": ("items", "us_per_item_1000"),
            "10,000 items": ("items", "us_per_item_10000"),
        },
    ),
    "stalls": (
        [FLOOR, THENA, VARIANTS["report"], VARIANTS["sqlite"]],
        {
            "2,000 turns": ("stall_turns", "turns_stall_ms"),
            "10,000 items": ("stall_items", "items_stall_ms"),
            "50 results of 100 kB": ("stall_texts", "texts_stall_ms"),
        },
    ),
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
    with subprocess.Popen([sys.executable, HERE / "model_server.py", str(port)]) as server:
        try:
            while server.poll() is None and not is_listening(port):
                time.sleep(0.05)
            yield port
        finally:
            server.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def measure(contender, scenario, port):
    script = HERE / "contenders" / f"{contender.script}.py"
    with tempfile.TemporaryDirectory() as folder:
        extra = [contender.variant, folder] if contender.variant else []
        return json.loads(execute(python_of(contender), script, str(port), scenario, *extra))


def sample(contenders, columns, port, rounds, peer_rounds):
    """For each contender and figure, its value in each round that it took part in."""
    samples = defaultdict(list)
    scenarios = dict.fromkeys(scenario for scenario, _ in columns.values())
    for contender in contenders:
        measure(contender, "cold", port)  # Compiles its bytecode.
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr, flush=True)
        present = [c for c in contenders if not c.packages or number < peer_rounds]
        for scenario in scenarios:
            for contender in present if number % 2 else reversed(present):
                for figure, value in measure(contender, scenario, port).items():
                    samples[contender, figure].append(value)
                time.sleep(REST_SECONDS.get(scenario, 0))
    return samples


def ratios(samples, contender, figure):
    pairs = zip(samples[contender, figure], samples[FLOOR, figure], strict=False)
    return [value / floor for value, floor in pairs]


def print_table(contenders, columns, samples):
    def cell(contender, figure):
        if contender is FLOOR:
            unit = next(unit for unit in ("us", "kb", "ms") if unit in figure.split("_"))
            return f"{median(samples[FLOOR, figure]):g} {unit}"
        found = ratios(samples, contender, figure)
        digits = 2 if median(found) < 5 else 1
        return f"{median(found):.{digits}f} ({min(found):.{digits}f}-{max(found):.{digits}f})"

    print("\n| |", " | ".join(columns), "|\n|", " ".join(["--- |"] * (len(columns) + 1)))
    for contender in contenders:
        cells = (cell(contender, figure) for _, figure in columns.values())
        print("|", contender.name, "|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)} (default: all)")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--peer-rounds", type=int, default=3, help="0 leaves the peers out")
    parser.add_argument("--chart", type=Path, help="where to draw the overhead table, as SVG")
    args = parser.parse_args()
    if unknown := set(args.tables) - set(TABLES):
        parser.error(f"no table named {unknown.pop()}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # A cold start is no first start.
    most_files = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1] % 2**63, 65536)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, {versions(FLOOR)}")
    with model_server() as port:
        for name in args.tables or TABLES:
            contenders, columns = TABLES[name]
            contenders = [c for c in contenders if args.peer_rounds or not c.packages]
            for peer in (c for c in contenders if c.packages):
                print(f"{peer.name}: {versions(peer)}")
            samples = sample(contenders, columns, port, args.rounds, args.peer_rounds)
            print_table(contenders, columns, samples)
            if args.chart and name == "overhead":
                costs = {c.name: median(ratios(samples, c, "us_per_turn")) for c in contenders}
                args.chart.write_text(bar_chart("CPU a turn, as a multiple of the floor", costs))


if __name__ == "__main__":
    main()
