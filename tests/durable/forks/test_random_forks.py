"""Random graphs, forked at every path, end as the saved run did and repeat nothing before it."""

import re
from collections import Counter
from random import Random

import pytest

from tests.durable import version_1
from tests.durable.cast import Cast
from tests.durable.test_random_resumes import SEEDS, Builder
from tests.durable.witness import AT_MOST_ONCE, RUN_ID, UNKNOWN, Witness, gist
from thena import App, CheckpointError, FatalToolError, Plugin
from thena.events import NodeStarted


class Forker(Witness):
    """Holds the run `saved` beside its own, and notes what had begun and ended by each path."""

    def __init__(self):
        super().__init__()
        self.saved, self.before, self.plugin = [], {}, Plugin("forker", on_event=self.note)

    def note(self, event):
        if isinstance(event, NodeStarted) and not self.saved and event.path not in self.before:
            end = [name for save in self.saves for name in save.ended] + self.unsaved
            began = [name for save in self.saves for name in save.began]
            self.before[event.path] = end + [one for one in began if one.startswith(AT_MOST_ONCE)]

    async def read(self, run_id):
        return self.saved if run_id == "saved" else self.entries

    async def check_fork(self, app, path, right, requests):
        """Returns whether the fork could be made."""
        self.rewind([])
        try:
            result = await app.fork("saved", at=path, run_id=RUN_ID)
        except CheckpointError as error:
            assert re.search("can't be forked at|has no step", str(error)) and not self.entries
            return False
        end = await self.finish(app) if result.status == "paused" else self.end_of(result)
        for part in ("status", "output", "state", "history"):
            assert getattr(end, part) == getattr(right, part), path
        assert all(gist(sent) == gist(requests[name]) for name, sent in self.requests), path
        # A fork asks for its own decisions, and a model call begins with its prompt's hook.
        again = Counter(end.ended) - (Counter(right.ended) - Counter(set(self.before[path])))
        assert not [one for one in again if not one.startswith(("decide", "before_prompt"))], path
        return True


@pytest.mark.parametrize("seed", range(SEEDS // 4))
@pytest.mark.parametrize("is_resumed", [False, True], ids=["unbroken", "resumed"])
async def test_a_fork_at_any_path_comes_to_the_same_end(seed, is_resumed):
    forker = Forker()
    graph = Builder(Cast(forker), seed + is_resumed * 5).graph()
    async with App(graph, checkpoints=forker, plugins=[forker.plugin]) as app:
        right = await forker.finish(app)
        if is_resumed:
            names = sorted({name for name in right.began if name.startswith(("chat", "step"))})
            forker.rewind([])
            forker.before, failing = {}, Random(seed).sample(names, 2)
            forker.failures = {name: FatalToolError("Broken.") for name in failing}
            right = await forker.finish(app)
        forker.saved, requests = forker.entries, dict(forker.requests)
        if any(UNKNOWN in gist(sent) for sent in requests.values()):
            pytest.skip("A failure cut a tool short, and a fork would let it finish.")
        for path in forker.before:
            # The calls of one turn write to the memory at the same time.
            assert await forker.check_fork(app, path, right, requests) or "/tool" in path[-6:]


async def test_a_fork_of_version_1_whose_every_hook_edits_the_state_is_right_or_refused():
    forker = Forker()
    async with App(version_1.graph(forker), checkpoints=forker, plugins=[forker.plugin]) as app:
        right = await forker.finish(app, **version_1.start())
        forker.saved = [save.entry.encode("latin-1") for save in version_1.load().logs["paused"]]
        requests, paths = dict(forker.requests), [*forker.before][::-17]
        made = [await forker.check_fork(app, path, right, requests) for path in paths]
    assert set(made) == {True, False}
