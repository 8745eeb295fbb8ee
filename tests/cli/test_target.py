import sys

import pytest

from thena import DefinitionError
from thena.cli.target import load


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "little_shop.py").write_text("class desk:\n    price = 3\n")
    (tmp_path / "needy_shop.py").write_text("import not_installed_anywhere\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("little_shop", None)


def test_a_name_is_loaded_from_the_current_folder():
    assert load("little_shop:desk.price") == 3


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("little_shop", "is not module:name"),
        (":desk", "is not module:name"),
        ("src/little_shop:desk", "is not module:name"),
        ("little_shop.py:desk", "Leave out .py"),
        ("no_shop.agents:desk", "no module 'no_shop.agents'"),
        ("little_shop:dusk", "has no 'dusk'. Choose from: desk"),
        ("needy_shop:desk", r"(?s)failed.*needy_shop.py.*not_installed_anywhere"),
    ],
)
def test_a_wrong_target_says_what_is_wrong(spec, message):
    with pytest.raises(DefinitionError, match=message):
        load(spec)
