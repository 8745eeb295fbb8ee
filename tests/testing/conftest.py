import pytest

from thena import Report, run
from thena.testing import Replay


@pytest.fixture
def record(tmp_path):
    async def record(step, prompt="Go", **options):
        return await run(step, prompt, report=Report(tmp_path, html=False), run_id="one", **options)

    return record


@pytest.fixture
def replay(tmp_path):
    async def replay(step, prompt="Go", **options):
        return await run(step, prompt, provider=Replay(tmp_path / "one"), **options)

    return replay
