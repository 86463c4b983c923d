import numpy as np
import pytest
import torch

from offrl.blocks.learning import td_loss, td_target
from offrl.core.errors import UserError
from offrl.core.settings import Recipe
from offrl.core.spaces import EnvSpec
from offrl.datasets.summary import breaks_in
from offrl.engine.kernels import choose_kernel
from offrl.policies.snapshots import decode, encode
from offrl.training.offline import Training
from offrl.training.online import OnlineTraining
from offrl.training.settings import BehaviorPlan
from tests.helpers import (
    CONTINUOUS,
    finish,
    make_batch,
    make_plan,
    random_buffer,
    rollout,
    same_state,
    trained,
)

TINY = {"hidden": (8, 8)}


def behavior(algorithm="ddpg", env="Hopper-v5", config=TINY, **settings):
    settings = {"steps": 400, "warmup": 150, "snapshots": 2, "selection_episodes": 1, **settings}
    return BehaviorPlan(
        recipe=Recipe(algorithm=algorithm, config=config), env=EnvSpec(id=env), **settings
    )


@pytest.mark.parametrize("prioritized", [False, True])
def test_no_row_of_a_growing_buffer_is_sampled_before_its_time(prioritized):
    def diverged_at(grows_from):
        buffer = random_buffer(CONTINUOUS, rows=100, grows_from=grows_from)
        buffer.observation[60:] = np.nan
        settings = {"prioritized": prioritized, "normalize_observations": True, **TINY}
        return trained("ddpg", buffer, 200, **settings).diverged_at

    assert 122 <= diverged_at(grows_from=10) <= 125  # row 60 appears at update 122
    assert diverged_at(grows_from=None) == 1


def test_divergence_ends_a_run_and_keeps_its_curve_finite():
    run = trained("ddpg", random_buffer(CONTINUOUS), 500, critic_lr=1e10, **TINY)
    assert run.finished and 1 < run.diverged_at < 100 and not run.at_snapshot
    assert run.curve == []


def test_an_offline_agent_does_not_start_at_its_behaviors_weights():
    online = OnlineTraining(behavior())
    offline = Training(make_plan("ddpg", 1, **TINY), online.buffer)
    first_layers = (run.policy.agent.actor.layers[0].weight for run in (online, offline))
    assert not torch.equal(*first_layers)


@pytest.mark.parametrize(
    "plan",
    [
        behavior(noise=0.3, config={"prioritized": True, "normalize_observations": True, **TINY}),
        behavior("sac", "Pendulum-v1"),
        behavior("td3", "tests.envs:WithDict-v0", noise=0.1),
        behavior("dqn", "CartPole-v1", random_action_prob=0.1),
        behavior("q_learning", "FrozenLake-v1", {}, random_action_prob=0.5),
        behavior("random", config={}),
    ],
    ids=lambda plan: plan.recipe.algorithm,
)
def test_a_behavior_resumes_exactly_in_the_middle_of_an_episode(plan):
    whole = OnlineTraining(plan)
    checkpoints = []
    while not whole.finished:
        whole.advance()
        checkpoints.append(encode(whole.save()))
    for checkpoint in checkpoints[:-1]:
        assert same_state(
            finish(OnlineTraining(plan, saved=decode(checkpoint))).save(), whole.save()
        )
    experience = whole.experience()
    assert len(experience) == 400 and experience.ends[-1] and not breaks_in(experience).any()
    assert whole.best_update == max(whole.scores)[1]


def test_per_row_shapes_are_checked():
    rows = torch.zeros(4)
    batch = make_batch(
        observation=rows, action=rows, reward=rows, next_observation=rows, terminated=rows
    )
    for wrong in (
        lambda: td_target(batch, 0.9, rows[:, None]),
        lambda: td_loss(batch, rows[:, None], rows),
        lambda: batch.mean(rows[:, None]),
    ):
        with pytest.raises(ValueError, match="batch"):
            wrong()


@pytest.mark.parametrize(
    ("cpu", "precision", "kernel"),
    [
        ({"cpu_name": "AMD EPYC", "avx512_f": True, "avx512_bf16": True}, "auto", "bfloat16"),
        (
            {"cpu_name": "AMD EPYC", "avx512_f": True, "avx512_bf16": True},
            "float32",
            "float32-onednn",
        ),
        ({"cpu_name": "Intel Xeon", "avx512_f": True}, "auto", "float32"),
        ({"cpu_name": "AMD EPYC", "avx512_f": False}, "auto", "float32"),
    ],
)
def test_the_kernel_follows_from_settings_and_hardware(cpu, precision, kernel, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: cpu)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert choose_kernel(precision, torch.device("cpu")) == kernel


def test_the_precision_in_effect_is_recorded_and_a_checkpoint_keeps_it():
    buffer, wide = random_buffer(CONTINUOUS), {"hidden": (200, 200), "batch_size": 4}
    assert trained("bc", buffer, 3, precision="bfloat16", **TINY).summary()["kernel"] != "bfloat16"
    saved = trained("bc", buffer, 3, precision="bfloat16", **wide).save()
    assert Training(make_plan("bc", 3, **wide), buffer, saved=saved).kernel == "bfloat16"


def test_an_environment_that_gives_nan_is_blamed_and_not_the_agent():
    with pytest.raises(UserError, match="the environment gave a reward of nan"):
        rollout(EnvSpec(id="tests.envs:Forever-v0", kwargs={"reward_scale": np.nan}), 5)
