"""Simulator steps a second while a snapshot is evaluated: 10 episodes and 100 value pairs."""

import time
from typing import Any
from unittest import mock

import gymnasium
import mujoco

from benchmarks.data import HOPPER, hopper
from benchmarks.timing import Peer, Rates, in_turn, on_one_core, show
from offrl.algorithms.registry import resolve
from offrl.core.buffer import Array
from offrl.core.settings import Recipe
from offrl.evaluation.evaluator import Evaluator, value_rows
from offrl.evaluation.settings import EvaluateSettings
from offrl.policies.policy import Policy
from offrl.simulators.simulator import Simulator


def _evaluating(
    recipe: Recipe, settings: EvaluateSettings, still: bool = False
) -> tuple[Rates, list[Array]]:
    """The rates, and one evaluation's actions. An untrained policy falls within
    about ten steps, so restoring states weighs heavily; a `still` one lasts about 130."""
    buffer = hopper()
    states = {len(buffer): buffer.sim_state[value_rows(len(buffer), settings)]}
    policy, evaluator = Policy(recipe, buffer.header.spec), Evaluator(settings, buffer, states)
    if still:
        for weight in policy.agent.actor.layers[-1].parameters():
            weight.data.zero_()
    arguments = policy, len(buffer), False
    with mock.patch.object(Simulator, "step", autospec=True, side_effect=Simulator.step) as step:
        evaluator.evaluate(*arguments)
    by_simulator = sorted(step.call_args_list, key=lambda call: id(call.args[0]))
    actions = [call.args[1] for call in by_simulator]

    def rates() -> Rates:
        while True:
            began = time.perf_counter()
            evaluator.evaluate(*arguments)
            yield len(actions) / (time.perf_counter() - began)

    return rates(), actions


def _bare(actions: list[Array]) -> Rates:
    """MuJoCo's physics alone, with Hopper's resets."""
    env: Any = gymnasium.make(HOPPER.id).unwrapped
    model, data, steps, resets = env.model, env.data, env.frame_skip, []
    env.reset(seed=0)
    for action in actions:
        resets.append(env.step(action)[2] and env.reset() and (data.qpos.copy(), data.qvel.copy()))
    while True:
        env.reset(seed=0)
        began, control = time.perf_counter(), data.ctrl
        for action, reset in zip(actions, resets, strict=True):
            control[:] = action
            mujoco.mj_step(model, data, steps)
            if reset:
                data.qpos[:], data.qvel[:] = reset
        yield len(actions) / (time.perf_counter() - began)


@on_one_core()
def compare_evaluation(peer: Peer) -> None:
    for label, still in (("that lasts", True), ("that falls at once", False)):
        ours, actions = _evaluating(
            resolve("ddpg", {"hidden": [64, 64]}), EvaluateSettings(), still
        )
        show(
            f"evaluate DDPG 64-64 {label}, against bare physics",
            *in_turn(ours, _bare(actions)),
            "0.9×",
        )
    small = {"hidden": [64, 64], "vae_hidden": [64, 64]}
    for label, settings, pairs in (
        ("paper sizes, 10 candidates", {}, 100),
        ("64-64, 10 candidates", small, 100),
    ):
        recipe = resolve("bcq", settings)
        ours, _ = _evaluating(recipe, EvaluateSettings(value_pairs=pairs, episodes=pairs // 10))
        theirs = peer.rates(hopper(), **recipe.model_dump(), count=300, acting=True)
        next(theirs)
        show(f"evaluate BCQ {label}", *in_turn(ours, theirs, 3), "4×")
