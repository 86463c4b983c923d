"""Policies played in the learned dynamics, and the logged actions replayed there as a check."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from offrl.core.agent import Noise
from offrl.core.settings import derive_seed
from offrl.estimation.dynamics import MEMBERS, Dynamics
from offrl.estimation.ensembles import Rows
from offrl.estimation.logs import Figure, Logs, jackknife
from offrl.simulators.exploration import Act

REPLAYED_STEPS = 10
_VISITS = 2000
_STEPS, _FEWEST, _MOST = 40_000, 40, 4000  # the steps to play in all, and the episodes for them


class Simulation(NamedTuple):
    figure: Figure
    # A sample of the steps, each as likely as the policy is to get that far.
    states: Tensor
    actions: Tensor


def simulate(
    logs: Logs,
    dynamics: Dynamics,
    acts: Sequence[Act],
    effort: float,
    needs_values: bool,
    length: int | None = None,
) -> list[Simulation]:
    """An episode is not ended by a draw. It goes on, weighted by its chance to have lasted.

    Without `needs_values` it stops at the time limit, and only its return is right. The
    longer episodes are expected to be, by default as long as the log's, the fewer are played.
    """
    length = length or min(logs.longest, logs.return_steps)
    is_counted = logs.is_tabular and length < 1000
    count = 20_000 if is_counted else np.clip(_STEPS // length, _FEWEST, _MOST)
    # Such as a robot that always fell in the log, and now walks until the time limit.
    may_outlast = not is_counted and count > 2 * _FEWEST and (logs.time_limit or 0) > 2 * length
    count, most_visits = math.ceil(effort * count), math.ceil(effort * _VISITS)
    starts = logs.starts(count)
    states = dynamics.states[np.tile(np.resize(starts, count), len(acts))].expand(MEMBERS, -1, -1)
    noise, sampling = (Noise(derive_seed(use, logs.seed)) for use in ("simulate", "visits"))
    # The episodes that still run: those of the first policy, then those of the second, and so on.
    running, alive = torch.arange(len(acts) * count), torch.ones(states.shape[:2])
    totals, visits = torch.zeros(*alive.shape, 2, dtype=torch.float64), []
    share, sizes = min(1.0, 20 * most_visits / (MEMBERS * count * length)), [count] * len(acts)
    steps = logs.horizon if needs_values else logs.return_steps
    for step, weights in enumerate(torch.from_numpy(logs.step_weights().T)[:steps]):
        if step == length and may_outlast and _outlasts(alive, running // count, count):
            return simulate(logs, dynamics, acts, effort, needs_values, logs.return_steps)
        parts = zip(acts, states.split(sizes, 1), strict=True)
        actions = torch.cat([_chosen(dynamics, *part) for part in parts if part[1].numel()], 1)
        if weights[1]:
            kept = (sampling.uniform(*alive.shape) < share * alive).nonzero(as_tuple=True)
            visits.append((running[kept[1]] // count, states[kept], actions[kept]))
        states, rewards, ends, _ = dynamics.step(states, actions, noise)
        totals.index_add_(1, running, (alive * rewards)[..., None] * weights)
        alive = alive * (1 - ends)
        if not (goes_on := alive.amax(0) > 2e-3).all():
            if not goes_on.any():
                break
            running, states, alive = running[goes_on], states[:, goes_on], alive[:, goes_on]
            sizes = (running // count).bincount(minlength=len(acts)).tolist()
    (owners, seen, done), found = map(torch.cat, zip(*visits, strict=True)), []
    for number, own in enumerate(totals.split(count, 1)):
        rows = (owners == number).nonzero()[:, 0]
        rows = rows[torch.randperm(len(rows), generator=sampling.generator)[:most_visits]]
        by_start = own.mean(0).numpy()
        luck = by_start.std(0) / np.sqrt(len(starts))
        figure = Figure(by_start.mean(0), np.hypot(jackknife(own.mean(1).numpy()), luck))
        found.append(Simulation(figure, seen[rows], done[rows]))
    return found


def _outlasts(alive: Tensor, owners: Tensor, count: int) -> bool:
    """Whether most of some policy's episodes are still going, in any of the models."""
    return bool(owners.bincount(alive.amax(0)).max() > count / 2)


def _chosen(dynamics: Dynamics, act: Act, states: Tensor) -> Tensor:
    chosen = torch.tensor(act(dynamics.encoding.observations(states)))
    return chosen.to(dynamics.actions.dtype).view(*states.shape[:2], *chosen.shape[1:])


class Replay(NamedTuple):
    """How far the dynamics miss on held-out stretches of the log, given its actions."""

    reward_bias: float  # of the summed rewards, as a share of their mean size
    state_error: float  # at the last step, in standard deviations of the features


def replay(logs: Logs, dynamics: Dynamics) -> Replay:
    noise, ends = Noise(derive_seed("replay", logs.seed)), torch.from_numpy(logs.buffer.ends)
    rows = Rows(dynamics.folds, noise).draw(4000)
    states, alive = dynamics.states[rows], torch.ones(rows.shape)
    missed = size = error = 0.0
    for _ in range(REPLAYED_STEPS):
        states, rewards, *_ = dynamics.step(states, dynamics.actions[rows], noise)
        missed += float((alive * (rewards - dynamics.rewards[rows])).sum())
        size += float((alive * dynamics.rewards[rows].abs()).sum())
        if not (alive := alive * ~ends[rows]).any():
            break
        gaps = (states - dynamics.next_states[rows]) * dynamics.encoding.scale
        error = float(((alive * gaps.square().mean(-1)).sum() / alive.sum()).sqrt())
        rows = rows + ~ends[rows]
    return Replay(missed / (size or 1), error)
