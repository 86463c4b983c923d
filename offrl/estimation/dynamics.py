"""An ensemble of learned simulators, after Chua et al. (2018). Each holds out a fifth of the log.

Amounts change by a Gaussian step, and categories and other few-valued features are drawn from a
softmax. Rewards and terminations have networks of their own, because they overfit far sooner.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, pad, softplus

from offrl.core.agent import Noise
from offrl.core.buffer import Array
from offrl.core.settings import derive_seed
from offrl.estimation.encoding import Encoding, as_states
from offrl.estimation.ensembles import Ensemble, Loss, Rows, fit_until_overfitting, take
from offrl.estimation.logs import Logs

MEMBERS = 5
Network = Callable[[Tensor], Tensor]


class Outcome(NamedTuple):
    states: Tensor
    rewards: Tensor  # their means
    ends: Tensor  # the chances of terminating
    deviation: Tensor | None = None  # of the step in each amount, in units of its own


class Dynamics:
    """Its tensors are shaped [members, batch, …]."""

    def __init__(
        self,
        logs: Logs,
        encoding: Encoding,
        weights: dict[str, Array] | None = None,
        updates: int | None = None,
    ) -> None:
        """`weights` are those of an earlier fit to the same log."""
        self._given, self.networks = weights, nn.ModuleDict()
        self.updates = updates or int(np.clip(len(logs.buffer) // 4, 2000, 14_000))
        buffer, self.encoding, self.folds = logs.buffer, encoding, logs.folds(MEMBERS)
        self.noise = Noise(derive_seed("dynamics", logs.seed))
        self.states, self.next_states = map(
            as_states, (buffer.observation, buffer.next_observation)
        )
        self.actions, self.rewards = map(torch.from_numpy, (buffer.action, buffer.reward))
        self.terminated = torch.from_numpy(buffer.terminated)
        self.fit(logs)

    def fit(self, logs: Logs) -> None:
        seen = torch.cat([self.states, self.next_states])
        self.state_range = seen.amin(0), seen.amax(0)
        self.low, self.high = _bounds(seen, *self.state_range)
        del seen  # a copy of the log, which the fits below do not need
        # Many logs lack the observation after a termination, and repeat the one before it.
        moves = (self.states != self.next_states).any(1)
        self.sees_ends = bool(moves[self.terminated].float().mean() > 0.5)
        self.reward_network = self._fit_rewards()
        self.end_network = self._fit_ends(int(logs.before_dropped.sum()))
        self.step_network = self._fit_steps(~self.terminated.numpy() | self.sees_ends)

    def weights(self) -> dict[str, Array]:
        return {name: tensor.numpy() for name, tensor in self.networks.state_dict().items()}

    @torch.no_grad()
    def step(self, states: Tensor, actions: Tensor, noise: Noise) -> Outcome:
        """All members get the same random numbers, so they differ only by what they learned."""
        inputs = self.encoding(states, actions)
        rewards = self.reward_mean + self.reward_unit * self.reward_network(inputs)[..., 0]
        following, deviation = self._draw_next(states, actions, inputs, noise)
        if self.end_network is None:
            ends = torch.full_like(rewards, float(self.terminated[0]))
        else:
            seen = self.encoding(following, actions) if self.sees_ends else inputs
            ends = (self.end_network(seen)[..., 0] + self.end_offset).sigmoid()
        return Outcome(following, rewards.clamp(*self.reward_range), ends, deviation)

    def uncertainty(self, outcome: Outcome) -> Tensor:
        """The widest member's ‖σ‖ for each row, in standard deviations of the features."""
        if outcome.deviation is None:
            return torch.zeros(outcome.rewards.shape[1:])
        units = self.change_unit * self.encoding.scale[self.amounts]
        return (outcome.deviation * units).norm(dim=-1).amax(0)

    def _inputs(self, rows: Tensor, states: Tensor | None = None) -> Tensor:
        states = self.states if states is None else states
        return self.encoding(take(states, rows), take(self.actions, rows))

    def _rows(self, usable: Array | bool, held_out: bool = False) -> Rows:
        masks = (self.folds == held_out) & usable
        masks[~masks.any(1)] = usable  # such as where one fold has the only termination
        return Rows(masks, self.noise)

    def _fit_rewards(self) -> Ensemble:
        self.reward_range = float(self.rewards.min()), float(self.rewards.max())
        self.reward_mean, self.reward_unit = self.rewards.mean(), self.rewards.std() + 1e-30
        targets = (self.rewards - self.reward_mean) / self.reward_unit

        def loss(network: Network, rows: Tensor) -> Tensor:
            return (network(self._inputs(rows))[..., 0] - take(targets, rows)).square()

        return self._fit("reward", (64, 64, 1), loss, self._drawing(True), self.updates // 2)

    def _fit_ends(self, dropped: int) -> Ensemble | None:
        ends = self.terminated.numpy()
        if ends.all() or not ends.any():
            return None
        # One row in eight is an end, however rare they are. The offset undoes that in the odds.
        self.end_offset = math.log(7 * ends.sum() / ((~ends).sum() + dropped))
        states, targets = (
            self.next_states if self.sees_ends else self.states,
            self.terminated.float(),
        )

        def loss(network: Network, rows: Tensor) -> Tensor:
            logits = network(self._inputs(rows, states))[..., 0]
            return binary_cross_entropy_with_logits(logits, take(targets, rows), reduction="none")

        def drawing(held_out: bool) -> Callable[[int], Tensor]:
            last, other = self._rows(ends, held_out), self._rows(~ends, held_out)
            return lambda count: torch.cat([last.draw(count // 8), other.draw(7 * count // 8)], 1)

        rows = drawing(False), drawing(True)(8192)
        return self._fit("end", (64, 64, 1), loss, rows, self.updates // 2)

    def _fit_steps(self, usable: Array) -> Ensemble | None:
        is_amount = (self.next_states != self.states)[usable].any(0)
        self.choices = [c for c in self.encoding.choices if is_amount[c.columns].any()]
        if not is_amount.any():
            return None
        for choice in self.encoding.choices:
            is_amount[choice.columns] = False
        self.amounts = is_amount.nonzero()[:, 0]
        self.trend, residuals = self._fit_trend(usable)
        self.change_unit = residuals[usable].square().mean(0).sqrt() + 1e-30
        targets = residuals / self.change_unit
        # An empty cell's stand-in is no measurement.
        known = torch.ones_like(self.states)
        self.gaps = self._find_gaps()
        for column, _ in self.gaps:
            known[:, column] = 1 - self.next_states[:, column + 1]
        known = known[:, self.amounts]

        def loss(network: Network, rows: Tensor, is_score: bool = False) -> Tensor:
            mean, deviation, logits = self._split(network(self._inputs(rows)))
            errors = (take(targets, rows) - mean) / deviation
            # Weighted by the deviation, or hard rows are given up on (Seitzer et al. 2022).
            terms = (errors.square() / 2 + deviation.log()) * deviation.detach()
            terms = (errors * deviation).abs() if is_score else terms
            total = (terms * take(known, rows)).sum(-1)
            if self.choices:
                seen = self.encoding.indicators(take(self.next_states, rows))
                for levels in (choice.levels for choice in self.choices):
                    total = total - (seen[..., levels] * logits[..., levels].log_softmax(-1)).sum(
                        -1
                    )
            return total

        sizes = (128, 128, 128, 2 * len(self.amounts) + self.encoding.levels)
        score = partial(loss, is_score=True)
        return self._fit("step", sizes, loss, self._drawing(usable), self.updates, score)

    def _fit_trend(self, usable: Array) -> tuple[Tensor, Tensor]:
        """A linear fit of the changes, and what it leaves to the network. Slow features such as
        running totals are often linear, and a network's small errors in them would add up."""
        inputs = self._plain(self.states, self.actions)
        changes = (self.next_states - self.states)[:, self.amounts]
        rows: Array = np.flatnonzero(usable)[:: int(usable.sum()) // 200_000 + 1]
        x, y = inputs[rows].double(), changes[rows].double()
        trend = torch.linalg.solve(x.T @ x + 1e-3 * torch.eye(x.shape[1]), x.T @ y).float()
        return trend, changes - inputs @ trend

    def _plain(self, states: Tensor, actions: Tensor) -> Tensor:
        return pad(self.encoding.plain(states, actions), (0, 1), value=1)

    def _find_gaps(self) -> list[tuple[int, float]]:
        """The column and the stand-in of each number that may be empty. Its flag comes next."""
        features = self.encoding.spec.observation.features
        starts = np.cumsum([0, *(feature.size for feature in features)]).tolist()
        pairs = zip(starts, features, strict=False)
        return [(start, f.fill) for start, f in pairs if f.has_gaps and not f.categories]

    def _drawing(self, usable: Array | bool) -> tuple[Callable[[int], Tensor], Tensor]:
        """What draws rows to fit, and the held-out rows."""
        return self._rows(usable).draw, self._rows(usable, held_out=True).draw(4096)

    def _fit(
        self,
        name: str,
        sizes: tuple[int, ...],
        loss: Loss,
        rows: tuple[Callable[[int], Tensor], Tensor],
        updates: int,
        score: Loss | None = None,
    ) -> Ensemble:
        sizes = (self.encoding.size, *sizes)
        if self._given:
            network = Ensemble(MEMBERS, sizes, self.noise)
            for key, tensor in network.state_dict().items():
                tensor.copy_(torch.tensor(self._given[f"{name}.{key}"]))
        else:
            network = fit_until_overfitting(sizes, loss, *rows, updates, self.noise, score)
        self.networks[name] = network
        return network

    def _split(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        count = len(self.amounts)
        mean, spread = outputs[..., :count], outputs[..., count : 2 * count]
        return (
            mean,
            softplus(spread.contiguous()) + 1e-3,
            outputs[..., 2 * count :] if self.choices else outputs,
        )

    def _draw_next(
        self, states: Tensor, actions: Tensor, inputs: Tensor, noise: Noise
    ) -> tuple[Tensor, Tensor | None]:
        if self.step_network is None:
            return states, None
        mean, deviation, logits = self._split(self.step_network(inputs))
        changes = mean + deviation.clamp(max=3) * noise.normal(*mean.shape[1:])
        changes = self._plain(states, actions) @ self.trend + self.change_unit * changes
        following = states.index_add(-1, self.amounts, changes)
        logits = logits - (-noise.uniform(*logits.shape[1:]).log()).log()  # Gumbel's noise
        for columns, values, levels in self.choices:
            following[..., columns] = values[logits[..., levels].argmax(-1)]
        for column, fill in self.gaps:
            following[..., column].masked_fill_(following[..., column + 1] > 0.5, fill)
        return following.clamp(self.low, self.high), deviation


def _bounds(states: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """An extreme that many rows reach is a real limit. Any other must not hold a policy back, or
    one that leaves the data would seem to stay in it."""
    low_is_real, high_is_real = ((states == end).float().mean(0) > 1e-3 for end in (low, high))
    return low - ~low_is_real * (high - low) / 2, high + ~high_is_real * (high - low) / 2
