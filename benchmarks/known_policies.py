"""Logs, with policies whose true values are known. `OFFRL_TEST_DATA` names the data's folder."""

import importlib
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import offrl
from offrl.core.buffer import Buffer

DATA = Path(os.environ.get("OFFRL_TEST_DATA", "../shared"))


class Case(NamedTuple):
    data: Buffer
    policies: dict[str, Any]
    truth: dict[str, tuple[float, float]]  # the value and the return, of `logged` too


def _learned(data: Buffer, *algorithms: str) -> dict[str, Any]:
    """They seek out an estimator's blind spots."""
    return {name: offrl.fit(name, data, updates=4000, hidden=[64, 64]) for name in algorithms}


def robot(name: str, log: str | int) -> Case:
    """A stored log by name, or a fresh one from the same six policies with noise."""
    folder, env = DATA / "estimation" / name.lower(), f"{name}-v5"
    table = pd.read_csv(folder / "truth.csv", index_col=0)
    policies = {policy: offrl.load_policy(folder / f"{policy}.onnx") for policy in table.index}
    truth = {policy: tuple(table.loc[policy, ["value", "return"]]) for policy in policies}
    if isinstance(log, str):
        data = offrl.load_dataset(folder / f"{log}.npz")
    else:
        rollout = partial(offrl.rollout, steps=17_000, env=env, noise=0.2)
        parts = [rollout(policies[f"policy-0{n}"], seed=10 * log + n) for n in (0, 1, 3, 5, 7, 9)]
        cut = [17_000 * i + row for i, part in enumerate(parts) for row in part.header.cut_rows]
        data = Buffer.concatenate(
            parts[0].header.model_copy(update={"cut_rows": tuple(cut)}), parts
        )
        learned = _learned(data, "ddpg", "td3_bc")
        policies |= learned
        for row in offrl.evaluate(
            learned, data, episodes=20, value_pairs=1, fqe={"updates": 1}
        ).to_dict("records"):
            truth[row["agent"]] = row["true_start_value"], row["return"]
    return Case(data, policies, truth | {"logged": (np.nan, data.episode_returns().mean())})


def world(name: str) -> Any:
    sys.path.append(str(DATA / "worlds"))
    return importlib.import_module(name)


def _acting(policy: Any) -> Callable[[Any], Any]:
    return getattr(policy, "act", policy)


def customers(seed: int) -> Case:
    crm, rng = world("crm"), np.random.default_rng(seed)
    data = offrl.load_dataset(crm.log(seed=seed), columns=crm.COLUMNS)
    policies = {
        **{str(offer): lambda seen, offer=offer: np.full(len(seen), offer) for offer in crm.OFFERS},
        "usual": lambda seen: crm.OFFERS[np.digitize(seen.engagement, [0.35, 0.55])],
        "rule": lambda seen: np.where(
            seen.engagement < 0.6, "discount", np.where(seen.email_fatigue < 0.3, "email", "none")
        ),
        **_learned(data, "dqn", "discrete_bcq", "bc"),
    }
    acts = {name: _acting(policy) for name, policy in policies.items()}
    acts["logged"] = lambda seen: crm.logging_policy(seen, rng)[0]
    truth = {n: (crm.true_value(act, 0.99), crm.true_value(act, 1.0)) for n, act in acts.items()}
    return Case(data, policies, truth)


def building(seed: int) -> Case:
    """Its true value is taken as that of the steady state."""
    plant, rng = world("plant"), np.random.default_rng(seed)
    data, control = (
        offrl.load_dataset(plant.log(seed=seed), columns=plant.COLUMNS),
        plant.controller,
    )
    policies = {
        "controller": control,
        "cooler": lambda seen: control(seen) - 2,
        "warmer": lambda seen: control(seen) + 8,
        "off-peak": lambda seen: control(seen) - 6 * (seen.price_eur_kwh > 0.4),
        "constant": lambda seen: np.full(len(seen), 45.0),
        "cold": lambda seen: np.full(len(seen), 30.0),
        **_learned(data, "ddpg", "td3_bc", "iql", "bc"),
    }
    acts = {name: _acting(policy) for name, policy in policies.items()}
    acts["logged"] = lambda seen: control(seen, rng)
    costs = {name: plant.true_cost_per_step(act) for name, act in acts.items()}
    return Case(data, policies, {name: (-100 * cost, -cost) for name, cost in costs.items()})


def sepsis(seed: int, patients: int = 10_000) -> Case:
    """Logs drawn from ICU-Sepsis (Choudhary, Gupta and Thomas 2024), whose answers are exact."""
    world, rng = np.load(DATA / "public-data/icu-sepsis/dynamics.npz"), np.random.default_rng(seed)
    moves, start, clinicians = world["tx_mat"], world["d_0"], world["expert_policy"]
    paid, ends = world["r_mat"], np.arange(len(start)) >= 713
    rewards, (states, actions) = (moves * paid).sum(2), clinicians.shape

    def draw(chances: np.ndarray) -> np.ndarray:
        return (chances.cumsum(1) > rng.random((len(chances), 1)) * chances.sum(1)[:, None]).argmax(
            1
        )

    state, patient, steps = draw(np.tile(start, (patients, 1))), np.arange(patients), []
    while len(state):
        action = draw(clinicians[state])
        after = draw(moves[state, action])
        columns = {
            "episode": patient,
            "step": len(steps),
            "obs": state,
            "action": action,
            "next_obs": after,
        }
        columns |= {"reward": paid[state, action, after], "terminated": ends[after]}
        steps.append(pd.DataFrame(columns | {"propensity": clinicians[state, action]}))
        state, patient = after[~ends[after]], patient[~ends[after]]
    table = pd.concat(steps, ignore_index=True)
    data = offrl.load_dataset(table, discrete_observations=states, discrete_actions=actions)

    def values(chances: np.ndarray, gamma: float) -> np.ndarray:
        onward = np.einsum("sa,sat->st", chances, moves) * ~ends * ~ends[:, None]
        return np.linalg.solve(np.eye(states) - gamma * onward, (chances * rewards).sum(1) * ~ends)

    best = clinicians.argmax(1)
    for _ in range(10):
        scores = rewards + moves @ values(np.eye(actions)[best], 1)
        best = scores.argmax(1)
    tables = {
        "best": best,
        "worst": scores.argmin(1),
        "usual": clinicians.argmax(1),
        "none": 0 * best,
    }
    tables["half"] = np.where(rng.random(states) < 0.5, best, tables["usual"])
    everywhere = pd.DataFrame({"obs": np.arange(states)})
    tables |= {n: p.act(everywhere) for n, p in _learned(data, "dqn", "discrete_bcq").items()}
    chances = {name: np.eye(actions)[chosen] for name, chosen in tables.items()} | {
        "logged": clinicians
    }
    truth = {n: (start @ values(c, 0.99), start @ values(c, 1)) for n, c in chances.items()}
    return Case(data, {n: lambda seen, t=t: t[seen["obs"]] for n, t in tables.items()}, truth)


CASES: dict[str, Callable[[], Case]] = {
    "hopper-mixed": partial(robot, "Hopper", "mixed"),
    "hopper-narrow": partial(robot, "Hopper", "narrow"),
    "halfcheetah-mixed": partial(robot, "HalfCheetah", "mixed"),
    "hopper-fresh": partial(robot, "Hopper", 1),
    "halfcheetah-fresh": partial(robot, "HalfCheetah", 1),
    **{
        f"{make.__name__}-{seed}": partial(make, seed)
        for make in (customers, building, sepsis)
        for seed in (1, 2)
    },
}
