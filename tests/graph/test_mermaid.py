import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thena import (
    Agent,
    DefinitionError,
    Workflow,
    as_tool,
    branch,
    each,
    loop,
    parallel,
    seq,
    to_mermaid,
)
from thena.testing import Scripted


def agent(name, **options):
    return Agent(name, Scripted(), **options)


def save(ctx):
    return None


def arrows(step):
    """The chart's arrows, with labels in place of ids."""
    chart = to_mermaid(step)
    labels = dict(re.findall(r'(?m)^ *(n\d+)[][({/]+"(.*)"', chart))
    found = re.findall(r"(?m)^ *(n\d+) (-.*) (n\d+)$", chart)
    return {f"{labels[source]} {arrow} {labels[target]}" for source, arrow, target in found}


def test_a_workflow_is_a_box_around_its_steps_in_order():
    assert to_mermaid(Workflow("notes", seq(agent("writer"), save))).splitlines() == [
        "flowchart TD",
        '  subgraph n1 ["notes"]',
        '    n2(["writer"])',
        '    n3["save"]',
        "  end",
        "  n2 --> n3",
    ]


def test_parallel_branches_fork_and_meet_again():
    assert arrows(seq(parallel(agent("a"), agent("b")), save)) == {
        "parallel --> a",
        "parallel --> b",
        "a --> save",
        "b --> save",
    }


def test_a_loop_leads_back_from_its_check():
    step = seq(loop(agent("a"), agent("b"), max_iterations=3), save)

    assert '["loop, at most 3"]' in to_mermaid(step)
    assert arrows(step) == {
        "a --> b",
        "b --> until_answered",
        'until_answered -->|"again"| a',
        "until_answered --> save",
    }


def test_a_branch_labels_its_routes():
    step = branch(lambda ctx: True, {True: each(lambda ctx: [], agent("a"))}, default=save)

    assert arrows(step) == {'branch -->|"True"| a', 'branch -->|"otherwise"| save'}


def test_tools_hang_off_their_agent_and_lead_to_the_step_that_they_run():
    lead = agent("lead", tools=[as_tool(agent("expert"), "ask", "Ask the expert.")])

    assert arrows(lead) == {"lead -.- ask", "ask -.-> expert"}


def test_a_step_used_twice_is_drawn_twice():
    assert to_mermaid(seq(save, save)).count('"save"') == 2


def test_a_large_step_used_again_points_to_its_first_drawing():
    large = Workflow("research", seq(*[agent(f"a{n}") for n in range(20)]))

    assert to_mermaid(seq(large, large)).count('"a0"') == 1
    assert {"a19 --> the same research", "the same research -.-> a0"} < arrows(seq(large, large))


@given(st.text('ab é名_.-"[]<>|*`#;35&%\n\\', min_size=1))
def test_any_name_stays_text(name):
    chart = to_mermaid(branch(save, {name: save}))

    [label] = re.findall(r'-->\|"((?:[\w ,.-]|#\d+;)*)"\| n2$', chart)
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) == name


def test_a_notebook_shows_a_step_as_its_chart():
    step = loop(agent("a"))

    assert step._repr_markdown_() == f"```mermaid\n{to_mermaid(step)}\n```"


def test_what_is_no_step_is_refused():
    with pytest.raises(DefinitionError, match="to_mermaid: 'a' is no step"):
        to_mermaid("a")
