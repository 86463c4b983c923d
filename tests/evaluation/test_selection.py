"""Picks from logs, against known answers."""

import numpy as np
import pytest

import offrl
from offrl.core.errors import UserError
from offrl.estimation.evidence import Evidence
from offrl.estimation.logs import Figure
from offrl.estimation.simulation import Replay
from offrl.estimation.weighing import weigh
from offrl.training.sweeps import variants
from tests.estimation.test_estimate import COLUMNS, always, known, subscribers
from tests.helpers import rollout


def test_a_sweep_finds_the_variant_that_looks_ahead():
    data = offrl.load_dataset(subscribers(), columns=COLUMNS)
    policies = offrl.sweep("dqn", data, {"gamma": [0, 0.9]}, updates=800, hidden=[16], tau=0.1)
    picked = offrl.select(policies | {"wait": always("wait")}, data, gamma=0.9)
    assert picked.policy is policies["gamma=0.9/seed-0"] and picked.advice == "use the pick"
    assert picked.details["return_low"] < known(1)[1] < picked.details["return_high"]
    assert [axes.get_xlabel() for axes in offrl.plot_sweep(picked).axes] == ["gamma"]


def test_the_best_of_many_equals_is_seldom_called_better():
    rng, logged = np.random.default_rng(0), Figure(np.full(2, 100.0), np.full(2, 0.1))

    def share_called_better(among):
        best = 100 + rng.normal(size=(300, 50)).max(1)
        found = [
            Evidence({"model": Figure(np.full(2, x), np.ones(2))}, 0, Replay(0, 0)) for x in best
        ]
        return np.mean([weigh(e, logged, logged.mean, among).verdict == "better" for e in found])

    assert share_called_better(50) < 0.05 and share_called_better(1) > 0.15


@pytest.mark.parametrize(("action", "advice"), [([100, -5], "use"), ([0, 1], "keep")])
def test_a_pick_with_the_simulator_says_so(action, advice):
    data = rollout("tests.envs:Forever-v0", 100)
    actions = {"bad": [0, 1], "other": action}
    policies = {n: lambda seen, a=a: np.tile(a, (len(seen), 1)) for n, a in actions.items()}
    picked = offrl.select(policies, data, by="simulator")
    assert picked.advice.startswith(advice) and "not offline" in repr(picked)
    assert picked.details["return"] == (5 if advice == "use" else 0)


def test_a_sample_is_seeded_and_a_new_value_displaces_only_as_many_as_it_adds():
    sweep = {"phi": [0, 0.1, 0.2, 1e-4], "hidden": [[8], [8, 8], [16]]}
    assert list(variants(sweep))[1] == "phi=0,hidden=8x8"
    before, after = variants(sweep, 6), variants(sweep | {"phi": [*sweep["phi"], 0.3]}, 6)
    assert len(before) == len(after) == 6 and before != variants(sweep, 6, seed=1)
    assert all(after[name]["phi"] == 0.3 for name in after.keys() - before.keys())
    with pytest.raises(UserError, match="a value is there twice"):
        variants({"phi": [1, 1.0]})
