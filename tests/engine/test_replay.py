"""Replay never changes what an algorithm computes."""

import importlib
import sys

import numpy as np
import pytest
import torch

import offrl
from offrl.algorithms.ddpg import DDPG
from offrl.algorithms.registry import name_of
from offrl.engine import fused, tape
from offrl.training.offline import Training
from tests.helpers import CONTINUOUS, make_plan, random_buffer, replaying, same_state, trained

IMPURITIES = {
    "item": lambda total, count, state: torch.tensor([total.item()]),
    "scalar": lambda total, count, state: torch.ones(1) * count,
    "tensor": lambda total, count, state: torch.ones(1) * torch.tensor(float(count)),
    "numpy": lambda total, count, state: torch.from_numpy(np.float32([count])) * 1,
    "tolist": lambda total, count, state: (
        total * 1 if total.tolist()[0] < 5 else torch.ones(1) * count
    ),
    "mask": lambda total, count, state: torch.ones(9)[torch.arange(9) < total].sum(),
    "rebinding": lambda total, count, state: state.append(state.pop() + 1) or state[0],
    None: lambda total, count, state: total * 1,
}


@pytest.mark.parametrize("impurity", IMPURITIES)
def test_an_impure_step_runs_eagerly_and_is_still_right(impurity, caplog):
    module, counts, state = torch.nn.Module(), iter(range(1, 9)), [torch.zeros(1)]
    module.register_buffer("total", torch.zeros(1))

    def step():
        module.total.add_(torch.tensor(0.0).add_(1))
        return IMPURITIES[impurity](module.total, next(counts), state)

    fast = replaying(step, module)
    assert [fast().item() for _ in range(7)] == [1, 2, 3, 4, 5, 6, 7]
    assert ("eagerly" in caplog.text) == bool(impurity)


class Counting(DDPG):
    steps = 0

    def update(self, batch, noise):
        self.steps += 1
        late = {"late": batch.reward.mean()} if self.steps > 100 else {}
        return offrl.Update({"steps": torch.tensor(float(self.steps)), **late})


class CountingAndDeclared(Counting):
    replayable = True


@pytest.mark.parametrize("algorithm", [Counting, CountingAndDeclared])
def test_a_users_step_counter_and_its_branch_work(algorithm, caplog):
    run = trained(name_of(algorithm), random_buffer(CONTINUOUS), 200, hidden=(4,))
    assert [point["steps"] for point in run.curve] == [50.5, 150.5]
    assert ["late" in point for point in run.curve] == [False, True]
    assert ("keeps state in Python (steps)" in caplog.text) == algorithm.replayable
    assert not run.can_resume()  # it would count from 0 again


def test_a_replay_that_goes_wrong_later_fails_by_name():
    scale = [1.0]

    class Drifting(DDPG):
        replayable = True

        def update(self, batch, noise):
            return offrl.Update({"loss": batch.reward.mean() * scale[0]})

    with pytest.raises(offrl.UserError, match=r"Drifting is declared replayable, .* differs"):
        offrl.fit(
            Drifting,
            random_buffer(CONTINUOUS),
            hidden=[4],
            callback=lambda *_: scale.insert(0, 2.0),
        )


@pytest.mark.parametrize("change", ["import", "recording", "results"])
def test_a_change_in_torchs_private_parts_costs_only_speed(change, monkeypatch, caplog):
    expected = trained("td3", random_buffer(CONTINUOUS), 10, hidden=(4,)).save()
    if change == "import":
        monkeypatch.setitem(sys.modules, "offrl.engine.tape", None)
    elif change == "recording":
        monkeypatch.setattr(tape, "tree_map_only", None)
    else:
        monkeypatch.setitem(tape._QUICK, tape.aten.add.out, torch.sub)
    assert same_state(trained("td3", random_buffer(CONTINUOUS), 10, hidden=(4,)).save(), expected)
    assert "TD3 runs eagerly" in caplog.text


def test_fused_kernels_that_change_are_replaced_by_plain_ones(monkeypatch):
    assert (fused.adam_step, fused.lerp_all) == (fused._fused_adam, fused._fused_lerp)
    monkeypatch.setattr(torch, "_fused_adam_", lambda *args, **kwargs: None)
    monkeypatch.delattr(torch, "_foreach_lerp_")
    later = importlib.util.module_from_spec(fused.__spec__)
    fused.__spec__.loader.exec_module(later)
    assert (later.adam_step, later.lerp_all) == (later._plain_adam, later._plain_lerp)


def test_a_built_in_agent_can_resume():
    run = Training(make_plan("bcq", 5, hidden=(4,), vae_hidden=(4,)), random_buffer(CONTINUOUS))
    run.advance()
    assert run.can_resume()
