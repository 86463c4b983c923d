"""Policies played in the learned dynamics, and the logged actions replayed there as a check."""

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


class Simulation(NamedTuple):
    figure: Figure
    # A sample of the steps, each as likely as the policy is to get that far.
    states: Tensor
    actions: Tensor


def simulate(logs: Logs, dynamics: Dynamics, act: Act) -> Simulation:
    """An episode is not ended by a draw. It goes on, weighted by its chance to have lasted."""
    length = min(logs.longest, logs.return_steps)
    count = (
        20_000 if logs.is_tabular and length < 1000 else int(np.clip(40_000 // length, 40, 4000))
    )
    starts = logs.starts(count)
    states = dynamics.states[np.resize(starts, count)].expand(MEMBERS, -1, -1)
    noise, sampling = (Noise(derive_seed(use, logs.seed)) for use in ("simulate", "visits"))
    running, alive = torch.arange(count), torch.ones(MEMBERS, count)
    totals, visits = torch.zeros(MEMBERS, count, 2, dtype=torch.float64), []
    share = min(1.0, 20 * _VISITS / (alive.numel() * length))
    for weights in torch.from_numpy(logs.step_weights().T):
        chosen = torch.tensor(act(dynamics.encoding.observations(states)))
        actions = chosen.to(dynamics.actions.dtype).view(*alive.shape, *chosen.shape[1:])
        if weights[1]:
            kept = sampling.uniform(*alive.shape) < share * alive
            visits.append((states[kept], actions[kept]))
        states, rewards, ends = dynamics.step(states, actions, noise)
        totals.index_add_(1, running, (alive * rewards)[..., None] * weights)
        alive = alive * (1 - ends)
        if not (goes_on := alive.amax(0) > 2e-3).all():
            if not goes_on.any():
                break
            running, states, alive = running[goes_on], states[:, goes_on], alive[:, goes_on]
    seen, done = map(torch.cat, zip(*visits, strict=True))
    kept = torch.randperm(len(seen), generator=sampling.generator)[:_VISITS]
    by_start = totals.mean(0).numpy()
    luck = by_start.std(0) / np.sqrt(len(starts))
    figure = Figure(by_start.mean(0), np.hypot(jackknife(totals.mean(1).numpy()), luck))
    return Simulation(figure, seen[kept], done[kept])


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
        states, rewards, _ = dynamics.step(states, dynamics.actions[rows], noise)
        missed += float((alive * (rewards - dynamics.rewards[rows])).sum())
        size += float((alive * dynamics.rewards[rows].abs()).sum())
        if not (alive := alive * ~ends[rows]).any():
            break
        gaps = (states - dynamics.next_states[rows]) * dynamics.encoding.scale
        error = float(((alive * gaps.square().mean(-1)).sum() / alive.sum()).sqrt())
        rows = rows + ~ends[rows]
    return Replay(missed / (size or 1), error)
