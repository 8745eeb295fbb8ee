"""The README and the manual: every example runs, and no name, page or recipe is left out."""

import ast
import re
import socket
from pathlib import Path

import pytest

from tests.manual import blocks, close_the_network, run_page, stand_in_for_models

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
RECIPES = sorted(path for path in (ROOT / "cookbook").iterdir() if path.suffix in (".py", ".ipynb"))

# These have an `__all__`, but only thena itself imports them.
INTERNAL = {"thena.cli", "thena.recording.reading"}


def text_of(path):
    return path.read_text(encoding="utf-8")


def pages(*, on_temporal):
    """The pages with Python blocks: those that need a Temporal server, or the others."""
    for page in PAGES:
        code = "".join(block.text for block in blocks(text_of(page)) if block.language == "python")
        if code and ("temporalio" in code) == on_temporal:
            yield pytest.param(page, id=page.stem)


@pytest.fixture
def run_offline(tmp_path, monkeypatch):
    def run(page):
        monkeypatch.chdir(tmp_path)
        stand_in_for_models(monkeypatch)
        close_the_network(monkeypatch)
        run_page(page, monkeypatch)

    return run


@pytest.mark.parametrize("page", list(pages(on_temporal=False)))
def test_the_examples_of_a_page_run(page, run_offline):
    run_offline(page)


@pytest.mark.real
@pytest.mark.parametrize("page", list(pages(on_temporal=True)))
def test_the_examples_of_a_page_run_on_temporal(page, temporal, run_offline, monkeypatch):
    from temporalio.client import Client

    connect = Client.connect
    monkeypatch.setattr(Client, "connect", lambda _, **options: connect(temporal, **options))
    run_offline(page)


@pytest.mark.parametrize(
    "broken",
    [
        "```python\nassert seen == 2\n```",
        "```python\nimport asyncio\nassert await asyncio.sleep(0, seen) == 2\n```",
        '!!! note\n    ```python title="main.py"\n    assert seen == 2\n    ```',
    ],
)
def test_a_broken_example_fails(broken, run_offline, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```python\nseen = 1\n```\n\n{broken}\n")
    with pytest.raises(AssertionError):
        run_offline(page)


def test_an_example_cannot_reach_a_server_that_it_did_not_start(run_offline, tmp_path):
    page = tmp_path / "page.md"
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"with socket.socket() as client:\n    client.connect({server.getsockname()})"
        page.write_text(f"```python\nimport socket\n{code}\n```\n")
        with pytest.raises(AssertionError, match="only its own servers"):
            run_offline(page)


def test_no_example_escapes_under_another_label():
    known = {"python", "sh", "bash", "text", "json", "markdown", "mermaid", "toml"}
    found = {(page.name, block.language) for page in PAGES for block in blocks(text_of(page))}
    assert {(page, language) for page, language in found if language not in known} == set()


def exports():
    """Each public module with its `__all__`, read from the source so that no extra is needed."""
    for path in (ROOT / "thena").rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        listed = re.search(r"^__all__ = (\[.*?\])", text_of(path), re.MULTILINE | re.DOTALL)
        if listed and module not in INTERNAL:
            yield module, ast.literal_eval(listed[1])


def test_the_reference_has_every_public_name():
    reference = "".join(map(text_of, DOCS.glob("reference*.md")))
    documented = set(re.findall(r"^::: (\S+)$", reference, re.MULTILINE))
    public = dict(exports())
    missing = [
        f"{module}.{name}"
        for module, names in public.items()
        for name in names
        if f"{module}.{name}" not in documented
        and (module == "thena" or name not in public["thena"])
    ]
    assert missing == []


def test_the_navigation_has_every_page():
    listed = re.findall(r"[\w-]+\.md$", text_of(ROOT / "mkdocs.yml"), re.MULTILINE)
    assert sorted(listed) == sorted(page.name for page in DOCS.glob("*.md"))


def test_the_cookbooks_index_has_every_recipe():
    listed = re.findall(r"^\| `(\w+\.\w+)` \|", text_of(DOCS / "cookbook.md"), re.MULTILINE)
    assert sorted(listed) == [recipe.name for recipe in RECIPES]


def test_every_recipe_has_a_test():
    """A test of its own, or one that imports it."""
    tested = set()
    for test in (ROOT / "tests" / "cookbook").glob("test_*.py"):
        tested.add(test.stem.removeprefix("test_"))
        tested.update(re.findall(r"^(?:import|from) (\w+)(?: |$)", text_of(test), re.MULTILINE))
    assert [recipe.name for recipe in RECIPES if recipe.stem not in tested] == []
