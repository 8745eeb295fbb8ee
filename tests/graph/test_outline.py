import copy

import pytest

from thena import Agent, App, Workflow, as_tool, branch, each, loop, parallel, run, seq, to_mermaid
from thena.checkpoints import SqliteCheckpoints
from thena.graph.outline import has_digest, outline_digest
from thena.testing import Scripted


def save(ctx):
    return None


def team(layers, *, lowest="expert"):
    """Five agents a layer, each of which may ask all five of the layer below."""
    below = [as_tool(Agent(lowest, Scripted()), "ask", "Ask.")]
    for _ in range(layers):
        below = [
            as_tool(loop(Agent(f"a{n}", Scripted(), tools=below)), f"ask{4 - n}", "Ask.")
            for n in range(5)
        ]
    return Agent("lead", Scripted("Done."), tools=below)


def of_every_kind():
    routed = branch(save, {1: save, None: each(save, team(1))}, default=lambda ctx: None)
    return Workflow("all", seq(parallel(routed, save), loop(team(2), routed)))


def flat():
    return seq(*[save] * 20_000)


# As version 1 checkpoints hold them.
SAVED = {
    of_every_kind: "e0b7c14773432ec8a3b6737b1b546fb7d19c9b636d7d023849ed28cd348cadb8",
    flat: "6cfc2f5e137fa95754f964613c353c2cd6f50766c8650b7fc7147c70e2162b66",
}
SAVED_OF_SIX_LAYERS = "6cfe2df1db3d26d8d7bbcae631093a8ab317b009c02191a9debaad75bac5a39e"


@pytest.mark.parametrize("graph", SAVED)
def test_a_graph_has_the_digest_that_its_checkpoints_hold(graph):
    assert outline_digest(graph()) == outline_digest(copy.deepcopy(graph())) == SAVED[graph]
    assert has_digest(graph(), SAVED[graph])


def test_a_graph_of_much_reuse_is_known_by_its_version_1_digest_too():
    assert has_digest(team(6), SAVED_OF_SIX_LAYERS)
    assert has_digest(team(6), outline_digest(team(6)))
    assert not has_digest(team(6, lowest="other"), SAVED_OF_SIX_LAYERS)


def test_a_change_deep_in_shared_steps_changes_the_digest():
    assert has_digest(team(40), outline_digest(team(40)))
    assert not has_digest(team(40, lowest="other"), outline_digest(team(40)))


async def test_shared_agents_are_visited_once_and_not_once_for_each_way_to_them(tmp_path):
    lead = team(40)

    assert (await run(lead, "go")).output == "Done."
    async with App(team(40), checkpoints=SqliteCheckpoints(tmp_path / "runs.db")) as app:
        assert (await app.run("go")).output == "Done."
    assert len(to_mermaid(lead).splitlines()) < 2.2 * len(to_mermaid(team(20)).splitlines())
    assert repr(lead) == repr(copy.copy(lead))
    assert {lead} == {copy.copy(lead)}
