"""What a pick from the logs is truly worth, and how often it is called better when none is."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import offrl
from benchmarks.known_policies import DATA, world
from offrl.core.buffer import Buffer

SMALL = {"hidden": [64, 64], "updates": 8000}
CONTINUOUS = "td3_bc", {"alpha": [0.25, 2.5, 25, 250], "actor_lr": [3e-5, 3e-4, 3e-3]}
DISCRETE = "discrete_bcq", {"threshold": [0, 0.1, 0.3, 0.9], "lr": [3e-5, 3e-4, 3e-3]}
DEFAULTS = ("alpha=2.5,actor_lr=0.0003", "threshold=0.3,lr=0.0003")


class Log(NamedTuple):
    data: Buffer
    true_return: Callable[[Any], float]


def robot(name: str) -> Log:
    path = DATA / "estimation" / name.lower() / "mixed.npz"
    played = offrl.load_dataset(path, env=f"{name}-v5")

    def true_return(policy: Any) -> float:
        return offrl.evaluate(policy, played, episodes=20, value_pairs=1)["return"].iloc[-1]

    return Log(offrl.load_dataset(path), true_return)


def customers(seed: int = 2) -> Log:
    crm = world("crm")
    data = offrl.load_dataset(crm.log(seed=seed), columns=crm.COLUMNS)
    return Log(data, lambda policy: crm.true_value(policy.act, 1.0, customers=5000))


def building(seed: int = 2) -> Log:
    plant = world("plant")
    data = offrl.load_dataset(plant.log(seed=seed), columns=plant.COLUMNS)
    return Log(data, lambda policy: -plant.true_cost_per_step(policy.act))


LOGS = {
    "hopper-mixed": partial(robot, "Hopper"),
    "halfcheetah-mixed": partial(robot, "HalfCheetah"),
    "customers": customers,
    "building": building,
}


def swept(log: Log, seeds: range = range(6, 9)) -> tuple[offrl.Selection, pd.DataFrame]:
    algorithm, values = DISCRETE if log.data.header.spec.action.discrete else CONTINUOUS
    policies = offrl.sweep(algorithm, log.data, values, seeds=seeds, **SMALL)
    selection, starts = offrl.select(policies, log.data), log.data.observation[::100]
    return selection, selection.candidates.assign(
        variant=[name.partition("/")[0] for name in policies],
        truth=list(map(log.true_return, policies.values())),
        critic=[policy.value(starts).mean() for policy in policies.values()],
    )


def regrets(selection: offrl.Selection, runs: pd.DataFrame) -> dict[str, Any]:
    """As shares of the span of the variants' true returns, each a mean over its seeds."""
    variants = runs.groupby("variant")["truth"].mean()
    chosen = {
        "the pick": runs.loc[selection.name, "truth"],
        "the defaults": variants[variants.index.isin(DEFAULTS)].item(),
        "a random pick": variants.mean(),
        "its own critic": runs.loc[runs["critic"].idxmax(), "truth"],
    }
    found = {name: (variants.max() - truth) / np.ptp(variants) for name, truth in chosen.items()}
    ends = {"worst variant": variants.min(), "best variant": variants.max()}
    return ends | found | {"verdict": selection.verdict}


def compare_picks() -> None:
    rows = {name: regrets(*swept(make())) for name, make in LOGS.items()}
    print("\n" + pd.DataFrame(rows).T.to_markdown(floatfmt=".3g"))


def futile_log(seed: int, discrete: bool, customers: int = 1000) -> Buffer:
    """No action has any effect, so every policy is exactly as good as the logger."""
    rng, weeks = np.random.default_rng(seed), []
    rows = pd.DataFrame({"episode": range(customers), "size": rng.normal(50, 10, customers)})
    while len(rows):
        count = len(rows)
        rows = rows.assign(mood=rng.normal(size=count), step=len(weeks))
        action = rng.integers(3, size=count) if discrete else rng.uniform(0, 10, count)
        reward, left = rows["size"] * rng.exponential(size=count), rng.random(count) < 0.3
        weeks.append(rows.assign(action=action, reward=reward, terminated=left))
        rows = rows[~left]
    return offrl.load_dataset(pd.concat(weeks), columns={"observation": ["size", "mood"]})


def futile_pick(seed: int, discrete: bool) -> offrl.Selection:
    data, rates = futile_log(seed, discrete), np.geomspace(1e-3, 2e-2, 10).round(4)
    algorithm, rate = ("dqn", "lr") if discrete else ("ddpg", "critic_lr")
    values = {rate: rates, "gamma": [0, 0.5, 0.8, 0.9, 0.99]}
    policies = offrl.sweep(algorithm, data, values, seeds=[seed], hidden=[32, 32], updates=1000)
    return offrl.select(policies, data)


def count_false_picks(logs: int = 10) -> None:
    for discrete in (True, False):
        verdicts = pd.Series([futile_pick(seed, discrete).verdict for seed in range(logs)])
        kind = "discrete" if discrete else "continuous"
        print(f"\nThe best of 50 futile variants, {kind}: {verdicts.value_counts().to_dict()}")
