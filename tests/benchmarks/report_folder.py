"""What a report's pages cost a six-turn run, in an empty folder and in one of 10,000 runs.

python -m tests.benchmarks.report_folder
"""

import asyncio
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import process_time

from thena import Agent, App, Report, loop, tool
from thena.testing import Scripted, call

ROUNDS, RUNS_IN_A_ROUND, RUNS_IN_A_FULL_FOLDER = 15, 20, 10_000


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def six_turns(ctx):
    return Scripted(*[call("add", a=1, b=2)] * 5, "Done.")


async def cpu_of_a_run(app, report):
    began = process_time()
    for _ in range(RUNS_IN_A_ROUND):
        await app.run("Add.", report=report)
    return (process_time() - began) / RUNS_IN_A_ROUND


async def main(folder):
    async with App(lambda ctx: None, report=folder / "full") as filler:
        await filler.map(["Fill."] * RUNS_IN_A_FULL_FOLDER)

    seconds = {"JSON only": [], "with pages": [], "with pages, 10,000 runs": []}
    async with App(loop(Agent("adder", six_turns, tools=[add]))) as app:
        for number in range(ROUNDS):
            plain = Report(folder / f"json-{number}", html=False)
            reports = (plain, folder / f"empty-{number}", folder / "full")
            for samples, report in zip(seconds.values(), reports, strict=True):
                samples.append(await cpu_of_a_run(app, report))

    base = median(seconds["JSON only"])
    for case, samples in seconds.items():
        print(f"{case:24} {median(samples) * 1000:5.2f} ms of CPU  {median(samples) / base:.2f}x")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary)))
