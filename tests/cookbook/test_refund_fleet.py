import asyncio
import os
import re
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from tests.stand_in import Says, StandIn, call

SCRIPT = Path(__file__).parents[2] / "cookbook" / "refund_fleet.py"


@pytest.mark.real
async def test_a_refund_is_asked_for_and_approved_on_two_workers(temporal, postgres, tmp_path):
    @asynccontextmanager
    async def started(*arguments):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, SCRIPT, "--temporal", temporal, *arguments),
            cwd=tmp_path,
            env={**os.environ, "REFUNDS_DSN": postgres},
            stdout=asyncio.subprocess.PIPE,
        )
        try:
            yield process
        finally:
            if process.returncode is None:
                process.kill()
            await process.communicate()

    async def output_of(*arguments):
        async with started(*arguments) as process:
            return (await process.communicate())[0].decode()

    async with StandIn(Says(calls=[call("refund", order=1042)]), "It is paid.") as server:
        work = ("--server", "ollama", "--model", "scripted", "--url", server.url, "work")
        async with started(*work), started(*work):
            asked = await output_of("ask", "Please refund order 1042.")
            assert not (tmp_path / "payments.txt").exists()
            approved = await output_of("approve", *re.findall(r"(\w+): (?:paused|refund)", asked))

    assert approved.endswith(": done\n  It is paid.\n")
    assert (tmp_path / "payments.txt").read_text() == "Refunded $59.90 for order 1042.\n"
