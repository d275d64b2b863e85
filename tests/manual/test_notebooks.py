"""Run every notebook from the top. Their own assertions are the checks.

With JITNET_WRITE_NOTEBOOKS=1, each notebook that passes is saved with its new outputs. One that
downloads a model is run by a slow test, and not with the others.
"""

import os
import shutil
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
FIRST_RUN_NOTICES = (
    "jitnet: compiling kernels",
    "jitnet: kernel ",
    "Matplotlib is building the font cache",
    "epoch ",  # a table estimator shows its progress if compiling makes the fit long
)


def marked(path):
    downloads = "TextModel(" in path.read_text(encoding="utf-8")
    mark = pytest.mark.slow if downloads else pytest.mark.manual
    return pytest.param(path, marks=mark, id=path.stem)


each_notebook = pytest.mark.parametrize("path", list(map(marked, NOTEBOOKS)))


def library(name):
    return pytest.importorskip(name, reason="the notebooks extra is not installed")


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def is_notice(output):
    lines = output.get("text", "").strip().splitlines()
    return output.get("name") == "stderr" and all(
        line.startswith(FIRST_RUN_NOTICES) for line in lines if line.strip()
    )


def assert_reads_well(notebook):
    for number, cell in enumerate(code_cells(notebook), 1):
        assert cell.execution_count == number, "it was not run once, from the top"
        for output in cell.outputs:
            assert output.output_type != "error"
            assert output.get("name") != "stderr", output.text
            text = output.get("text", "") + output.get("data", {}).get("text/plain", "")
            for place in (FOLDER.parent, sys.prefix, Path.home()):
                assert f"{place}{os.sep}" not in text


@each_notebook
def test_runs(path, tmp_path):
    nbformat, nbclient = library("nbformat"), library("nbclient")
    notebook = nbformat.read(path, as_version=4)
    shutil.copy(FOLDER / "common.py", tmp_path)
    client = nbclient.NotebookClient(
        notebook, timeout=300, record_timing=False, coalesce_streams=True
    )
    environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    client.execute(cwd=tmp_path, env=environment)

    for cell in code_cells(notebook):
        cell.outputs = [output for output in cell.outputs if not is_notice(output)]
    assert_reads_well(notebook)
    if os.environ.get("JITNET_WRITE_NOTEBOOKS") == "1":
        nbformat.write(notebook, path)


@each_notebook
def test_is_stored_with_its_outputs_and_listed(path):
    notebook = library("nbformat").read(path, as_version=4)
    assert_reads_well(notebook)
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert f"({path.name})" in (FOLDER / "README.md").read_text(encoding="utf-8")
