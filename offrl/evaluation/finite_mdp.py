"""Exact values and extrapolation error of a finite MDP, by linear algebra."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from offrl.core.buffer import Array, Buffer


@dataclass(frozen=True)
class FiniteMDP:
    """Probability that is missing from `transitions[s, a]` is the chance that the episode ends."""

    transitions: Array  # [states, actions, states]
    rewards: Array  # [states, actions], expected

    @classmethod
    def from_table(cls, table: dict[int, Any]) -> Self:
        """From Gymnasium's `P[state][action] = [(probability, next, reward, terminated), …]`."""
        shape = len(table), len(table[0])
        transitions, rewards = np.zeros((*shape, shape[0])), np.zeros(shape)
        for state, action in np.ndindex(shape):
            for chance, following, reward, terminated in table[state][action]:
                rewards[state, action] += chance * reward
                transitions[state, action, following] += chance * (not terminated)
        return cls(transitions, rewards)

    @classmethod
    def from_buffer(cls, buffer: Buffer, initial_value: float = 0.0) -> Self:
        """The buffer's own MDP. A pair that it lacks ends the episode, and pays the initial Q."""
        spec = buffer.header.spec
        shape = spec.observation.size, spec.action.size
        pair = buffer.observation - spec.observation.start, buffer.action - spec.action.start
        following = buffer.next_observation - spec.observation.start
        counts, rewards, moves = np.zeros(shape), np.zeros(shape), np.zeros((*shape, shape[0]))
        np.add.at(counts, pair, 1)
        np.add.at(rewards, pair, buffer.reward)
        np.add.at(moves, (*pair, following), ~buffer.terminated)
        visits = np.maximum(counts, 1)
        return cls(moves / visits[..., None], np.where(counts, rewards / visits, initial_value))

    def values(self, policy: Array, gamma: float) -> Array:
        """Q^π, for a policy given as probabilities [states, actions]."""
        state_values = np.linalg.solve(self._system(policy, gamma), (policy * self.rewards).sum(1))
        return self.rewards + gamma * self.transitions @ state_values

    def occupancy(self, policy: Array, gamma: float, start: Array) -> Array:
        """μ_π: the discounted number of visits to each state."""
        return np.linalg.solve(self._system(policy, gamma).T, start)

    def _system(self, policy: Array, gamma: float) -> Array:
        return np.eye(len(policy)) - gamma * np.einsum("sa,sat->st", policy, self.transitions)


def extrapolation_error(
    world: FiniteMDP, seen: FiniteMDP, policy: Array, gamma: float, start: Array
) -> float:
    """Σ_s μ_π(s) Σ_a π(a|s)·|Q^π(s, a) − Q^π_B(s, a)|"""
    error = np.abs(world.values(policy, gamma) - seen.values(policy, gamma))
    return float(world.occupancy(policy, gamma, start) @ (policy * error).sum(1))
