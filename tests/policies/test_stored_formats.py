"""Files in every format that offrl has written still open, whole."""

import json
from pathlib import Path

import numpy as np
import pytest

from offrl import load_policy
from offrl.core.errors import UserError
from offrl.datasets.parquet import read_buffer
from offrl.policies import snapshots

FOLDER = Path(__file__).parents[1] / "files" / "format-1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def test_a_buffer():
    buffer = read_buffer(FOLDER / "buffer.parquet", sim_state=True)
    sums = {name: column.sum(dtype=float) for name, column in buffer.columns.items()}
    assert sums == pytest.approx(EXPECTED["buffer"])
    assert (buffer.header.spec.env.id, buffer.header.cut_rows) == ("Hopper-v5", (4,))


@pytest.mark.parametrize("name", EXPECTED["snapshots"])
def test_a_snapshot(name):
    policy, expected = load_policy(FOLDER / f"{name}.safetensors"), EXPECTED["snapshots"][name]
    actions = policy.act(expected["observations"])
    if name != "random":
        np.testing.assert_allclose(actions, expected["actions"], atol=1e-3)
    if expected["values"]:
        values = policy.value(expected["observations"], actions)
        np.testing.assert_allclose(values, expected["values"], atol=1e-4)


def test_a_damaged_or_later_snapshot_is_refused(monkeypatch):
    data = (FOLDER / "bc.safetensors").read_bytes()
    with pytest.raises(UserError, match="damaged"):
        snapshots.decode(data[:-5])
    monkeypatch.setattr(snapshots, "FORMAT", 0)
    with pytest.raises(UserError, match="upgrade offrl"):
        snapshots.decode(data)
