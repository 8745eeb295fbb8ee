import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

NOTEBOOK = Path(__file__).parents[2] / "cookbook" / "explore.ipynb"


def test_the_stored_notebook_names_no_path_of_a_machine():
    assert not re.search(r"/(home|Users|root|tmp)/|site-packages", NOTEBOOK.read_text("utf-8"))


@pytest.mark.real
def test_the_notebook_runs_in_a_kernel_on_the_embedded_model(tmp_path):
    shutil.copytree(NOTEBOOK.parent / "prompts", tmp_path / "prompts")
    copy = Path(shutil.copy(NOTEBOOK, tmp_path))
    execute = "from nbclient.cli import main; main()"

    subprocess.run([sys.executable, "-c", execute, "--inplace", copy], check=True)

    cells = json.loads(copy.read_bytes())["cells"]
    _, result, graph, batch = [json.dumps(cell["outputs"]) for cell in cells if "outputs" in cell]
    assert re.search("text/html.*tokens in.*Lisbon", result)
    assert re.search("text/markdown.*```mermaid.*get_weather", graph)
    assert "3/3" in batch
    assert len(list(tmp_path.glob("report/*/report.html"))) == 3
