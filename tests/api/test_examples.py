import re
import runpy

import nbformat
from nbclient import NotebookClient

import offrl
from tests.project import ROOT

EXAMPLES = ROOT / "examples"


def test_the_papers_experiment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = runpy.run_path(EXAMPLES / "extrapolation_error.py")["main"](1100, 100, 1)
    assert len(results) == 6 and results["true_value"].notna().all()
    assert [file.name for file in tmp_path.iterdir()] == ["extrapolation_error.png"]


def test_a_users_actor_critic_is_replayed_and_beats_its_data(caplog):
    logged, learned = runpy.run_path(EXAMPLES / "awac.py")["main"]()
    assert learned > logged + 400 and "eagerly" not in caplog.text


def test_the_notebook_shows_progress_and_figures(tmp_path):
    notebook = nbformat.read(EXAMPLES / "tour.ipynb", 4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
    assert any("3000/3000" in output.get("text", "") for output in outputs)


def test_the_reference_lists_every_public_name():
    page = (ROOT / "docs/library.md").read_text()
    for name in (*offrl.__all__, *offrl.blocks.__all__):
        assert re.search(rf"`{name}\b", page), name
    assert all(getattr(offrl, name) for name in offrl.__all__)
