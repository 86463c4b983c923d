"""What every algorithm must do, on each kind of space that it accepts."""

import numpy as np
import pytest
import torch

import offrl
from offrl.algorithms.registry import built_in_names, check_fit, find_algorithm
from offrl.blocks.learning import Target
from offrl.blocks.networks import MLP
from offrl.core.errors import UserError
from offrl.policies.onnx_format import OnnxPolicy, onnx_bytes
from offrl.policies.policy import _REPLAYED, Policy
from offrl.policies.snapshots import decode, encode
from offrl.training import learner
from offrl.training.offline import Training
from tests.helpers import (
    CONTINUOUS,
    DEVICES,
    DISCRETE,
    TABULAR,
    UNEVEN,
    finish,
    make_plan,
    random_buffer,
    same_state,
)

SPECS = {"uneven": UNEVEN, "discrete": DISCRETE, "tabular": TABULAR}

MODEL_BASED = ("mopo", "mobile")
SHORT_ROLLOUTS = {"rollout_starts": 20, "rollout_period": 5, "model_updates": 1}


def fits(name, spec):
    try:
        check_fit(name, spec)
    except UserError:
        return False
    return True


CASES = {
    f"{name}-{kind}": (name, spec, {})
    for name in built_in_names()
    for kind, spec in SPECS.items()
    if fits(name, spec)
} | {
    "bcq-reused": ("bcq", UNEVEN, {"reuse_generative_model": True, "vae_updates": 5}),
    "sac-n": ("edac", UNEVEN, {"eta": 0}),
    "td7-uneven": ("td7", UNEVEN, {"target_period": 5}),
    **{f"{name}-uneven": (name, UNEVEN, SHORT_ROLLOUTS) for name in MODEL_BASED},
    "dqn-hard-double": ("dqn", DISCRETE, {"target": "double", "target_period": 3}),
}


@pytest.fixture(params=CASES.values(), ids=CASES)
def start(request):
    name, spec, settings = request.param
    algorithm = find_algorithm(name)
    sizes = {
        key: (8, 8) for key in ("hidden", "vae_hidden") if key in algorithm.Config.model_fields
    }

    def start(seed=0, saved=None, device="cpu", grows_from=None, **more):
        all_settings = {
            "batch_size": 16,
            **sizes,
            **settings,
            **more,
        }
        plan = make_plan(name, 16, seed, snapshots=2, **all_settings)
        return Training(plan, random_buffer(spec, grows_from=grows_from), device, saved)

    return start


def hardest(start):
    """Prioritized and growing replay, where the algorithm allows them."""
    policy = start().policy
    if policy.recipe.algorithm in MODEL_BASED:
        return {"n_step": 2}
    growing = None if policy.config.pretraining_updates else 50
    critic = {"prioritized": True, "n_step": 2} if policy.agent.estimates else {}
    return {**critic, "grows_from": growing}


def test_the_seed_decides_the_result(start):
    first, again, other = (finish(start(seed)) for seed in (0, 0, 1))
    assert first.diverged_at is None
    assert same_state(first.save(), again.save())
    assert first.policy.agent.is_random or first.curve != other.curve


def test_replay_equals_eager(start, monkeypatch, caplog):
    settings = hardest(start)
    replayed = finish(start(**settings))
    assert "eagerly" not in caplog.text
    monkeypatch.setattr(learner, "replayed", lambda step, *_: step)
    assert same_state(replayed.save(), finish(start(**settings)).save())


@pytest.mark.parametrize("device", DEVICES)
def test_a_resumed_run_equals_one_never_stopped(start, device):
    settings = hardest(start) | {"device": device}
    whole = start(**settings)
    while whole.update <= 0:
        whole.advance()
    resumed = finish(start(saved=decode(encode(whole.save())), **settings))
    assert same_state(finish(whole).save(), resumed.save())


def test_targets_start_equal_and_twins_unequal(start):
    for module in start().policy.modules():
        if isinstance(module, Target):
            target, followed = module.network.parameters(), module.followed[0].parameters()
            assert all(map(torch.equal, target, followed, strict=True))
        if isinstance(module, MLP) and module.members:
            assert not torch.equal(*module.layers[0].weight[:2])


def test_each_row_gets_its_own_action_in_range(start):
    run = finish(start())
    policy, space, rows = run.policy, run.policy.spec.action, run.buffer[:20]
    together = policy.act(rows.observation)
    alone = np.concatenate([policy.act(row[None]) for row in rows.observation])
    assert policy.agent.is_random or np.allclose(together, alone, atol=1e-3)
    assert together.shape == rows.action.shape
    low, high = (0, space.size - 1) if space.discrete else (space.low, space.high)
    assert np.all((low <= together) & (together <= high))
    if policy.agent.estimates:
        assert policy.value(rows.observation, rows.action).shape == (20,)


def test_acting_on_one_row_again_and_again_follows_the_weights(start):
    run = start()
    policy, seen = run.policy, run.buffer.observation[:60]
    for _ in range(2):
        alone = np.array([policy.act(row) for row in seen])
        assert policy.agent.is_random or np.allclose(alone, policy.act(seen), atol=1e-3)
        finish(run)
    assert policy.agent.is_random or _REPLAYED[policy](seen[:1]) is not None


def test_a_reloaded_or_exported_policy_acts_the_same(start):
    run = finish(start())
    seen, actions = run.buffer.observation[:7], run.buffer.action[:7]
    reloaded = Policy.from_snapshot(decode(encode(run.policy.snapshot())))
    acts = (policy.acting_in(policy.spec, seed=3) for policy in (reloaded, run.policy))
    np.testing.assert_array_equal(*(act(seen) for act in acts))
    if reloaded.agent.estimates:
        np.testing.assert_array_equal(
            reloaded.value(seen, actions), run.policy.value(seen, actions)
        )
    if not reloaded.agent.is_random:
        exported = OnnxPolicy(onnx_bytes(reloaded)).acting_in(reloaded.spec)
        np.testing.assert_allclose(exported(seen), reloaded.act(seen), atol=1e-3)


def test_rows_with_no_weight_teach_nothing(start):
    run = start()
    if run.policy.config.pretraining_updates:
        run.advance()
    run.batches.set_visible(len(run.buffer))
    run.batches.sampler.draw = lambda count, *_: (torch.arange(count), torch.zeros(count))
    trainable = [
        w for key, w in run.policy.named_parameters() if "_target" not in key and "adam" not in key
    ]
    before = [weight.clone() for weight in trainable]
    run.learner.update(1), run.learner.update(2)
    assert all(map(torch.equal, before, trainable, strict=True))


@pytest.mark.parametrize("name", MODEL_BASED)
def test_a_model_never_sees_a_growing_buffers_future(name):
    with pytest.raises(UserError, match="cannot learn online or from a growing buffer"):
        offrl.fit(name, random_buffer(UNEVEN, grows_from=10))


@pytest.mark.parametrize("name", sorted(set(built_in_names()) - set(MODEL_BASED)))
def test_it_works_as_a_behavior(name):
    algorithm = find_algorithm(name)
    sizes = dict.fromkeys({"hidden", "vae_hidden"} & algorithm.Config.model_fields.keys(), (8,))
    env = "FrozenLake-v1" if algorithm.actions == "discrete" else "tests.envs:Forever-v0"
    policy, _, experience = offrl.behave(
        name, env, 62, warmup=50, snapshots=1, batch_size=8, **sizes
    )
    assert len(experience) == 62 and policy.diverged_at is None
    assert len(policy.history) == (name != "random")


def test_next_actions_are_those_that_followed_and_never_from_the_future():
    buffer = random_buffer(CONTINUOUS, rows=20)
    run = Training(make_plan("rebrac", 1, hidden=(4,)), buffer)
    buffer.action[:] = np.arange(20)[:, None]  # as a behavior fills its buffer, after the start
    run.batches.set_visible(15)
    rows, batch = run.learner._draw()
    expected = torch.where((rows == 9) | (rows == 14), rows, rows + 1)
    assert len(set(rows.tolist())) == 15 and torch.equal(
        batch.extras["next_action"][:, 0], expected
    )
