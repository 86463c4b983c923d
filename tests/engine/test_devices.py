"""What can be checked of the CUDA path without a card."""

from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from offrl.algorithms.registry import find_algorithm, resolve
from offrl.core.agent import ModelRollouts, Noise, Prioritization
from offrl.core.errors import UserError
from offrl.core.settings import Settings
from offrl.engine import devices
from offrl.pipeline.jobs.job import Input, Job
from offrl.pipeline.jobs.local import card_slots
from offrl.policies.policy import Policy
from offrl.training import learner
from offrl.training.batches import Batches
from offrl.training.model_batches import ModelBatches
from offrl.training.offline import Training
from offrl.training.prioritized import PrioritizedSampler
from offrl.training.uniform import UniformSampler
from tests.algorithms.test_contract import CASES
from tests.helpers import CONTINUOUS, finish, make_plan, random_buffer


@pytest.mark.skipif(torch.cuda.is_available(), reason="the card here works")
def test_a_card_that_cannot_run_a_kernel_is_passed_over(tmp_path, monkeypatch, caplog):
    (tmp_path / "sitecustomize.py").write_text("import torch\ntorch.cuda.device_count = lambda: 1")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    found = devices._probe.__wrapped__()
    monkeypatch.setattr(devices, "_probe", lambda: found)
    assert devices.usable_cards("auto") == {} and len(caplog.records) == 1
    assert "using the CPU, because cuda:0 cannot run" in caplog.text
    with pytest.raises(UserError, match="device is cuda, but cuda:0 cannot run"):
        devices.usable_cards("cuda")


@pytest.mark.parametrize(
    ("name", "settings", "device"),
    [
        ("ddpg", {"hidden": [64, 64]}, "cpu"),
        ("ddpg", {}, "auto"),
        ("bcq", {"hidden": [64, 64]}, "auto"),
        ("bcq", {"hidden": [64, 64], "vae_hidden": [64, 64]}, "cpu"),
    ],
)
def test_narrow_networks_stay_on_the_cpu_unless_a_card_is_asked_for(name, settings, device):
    recipe = resolve(name, settings)
    assert devices.device_for(recipe, "auto") == device
    assert devices.device_for(recipe, "cuda") == "cuda"


def test_workers_fit_each_cards_memory():
    jobs = [Job("", Path(), list, Settings(), {"buffer": Input("", list, 2 * 10**9)})] * 64
    cards = {"cuda:0": 8 * 10**9, "cuda:1": 4 * 10**9, "cuda:2": 10**9}
    assert card_slots(jobs, cards) == ["cuda:0", "cuda:1", "cuda:0"]


def test_a_checkpoint_from_a_card_goes_on_on_the_cpu():
    plan, buffer = make_plan("ddpg", 300, hidden=(4,)), random_buffer(CONTINUOUS)
    (run := Training(plan, buffer)).advance()
    saved = run.save()
    saved.metadata["device"], saved.arrays["noise"] = "cuda", saved.arrays["noise"][:16]
    resumed = Training(plan, buffer, "cpu", saved)
    assert resumed.update == 100 and finish(resumed).curve[0] == run.curve[0]
    assert resumed.update == 300 and resumed.summary()["device"] == "cpu"


class MetaNoise(Noise):
    def __init__(self, seed, device):
        super().__init__(seed)

    def _empty(self, shape, dtype):
        return torch.empty(shape, dtype=dtype, device="meta")


class OnlyMeta(TorchDispatchMode):
    """A CUDA graph would keep the first value of even a scalar that lives on the CPU."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        tensors = [x for x in tree_leaves([args, kwargs]) if isinstance(x, torch.Tensor)]
        assert all(tensor.is_meta for tensor in tensors), func
        if func is torch.ops.aten._fused_adam_.tensor_lr:
            return None  # it has no kernel for meta tensors
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize(("name", "spec", "settings"), CASES.values(), ids=CASES)
def test_no_update_or_action_touches_a_tensor_on_the_wrong_device(
    name, spec, settings, monkeypatch
):
    # As a move to CUDA does, this keeps each parameter the same object.
    monkeypatch.setattr(torch.__future__, "get_swap_module_params_on_conversion", lambda: True)
    monkeypatch.setattr(learner, "Noise", MetaNoise)
    monkeypatch.setattr(learner, "replayed", lambda step, *_: step)
    settings = settings | ({"n_step": 2} if find_algorithm(name).estimates else {})
    policy, buffer = Policy(make_plan(name, 4, **settings).recipe, spec), random_buffer(spec, 2000)
    agent, meta = policy.agent, torch.device("meta")
    if isinstance(policy.config, ModelRollouts):
        batches = ModelBatches(policy, buffer, 0, meta)
        batches.prepare = lambda update: None  # rollouts are made on the CPU
    else:
        sampler = (
            PrioritizedSampler(2000, Prioritization()) if agent.estimates else UniformSampler()
        )
        batches = Batches(agent, policy.config, policy.scaling, buffer, sampler, meta)
    learning, batches.visible = (
        learner.Learner(agent, batches, updates=4, seed=0, device=meta),
        2000,
    )
    with OnlyMeta():
        learning.update(1), learning.update(30)
        assert policy(batches._columns["observation"][:3]).is_meta
        with pytest.raises(AssertionError):
            learning.count + torch.ones(())
