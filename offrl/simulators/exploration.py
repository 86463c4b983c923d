"""Noise and random actions on top of a policy."""

from collections.abc import Callable

import numpy as np

from offrl.core.buffer import Array
from offrl.core.settings import Fraction, NonNegative, Settings
from offrl.core.spaces import Space, Spec

Act = Callable[[Array], Array]


class Exploration(Settings):
    noise: NonNegative = 0.0  # Gaussian, in units of half the action range
    random_action_prob: Fraction = 0.0  # the ε of ε-greedy


UNIFORM = Exploration(random_action_prob=1.0)


def exploring(
    act: Act, space: Space, exploration: Exploration, seed: int | np.random.Generator
) -> Act:
    """A uniform action with some probability, else the policy's own plus Gaussian noise."""
    rng = np.random.default_rng(seed)
    low, high = (np.array(bound or (), np.float32) for bound in (space.low, space.high))

    def explore(observations: Array) -> Array:
        actions = act(observations)
        if exploration.noise and not space.discrete:
            noise = rng.standard_normal(actions.shape, np.float32) * exploration.noise
            actions = np.clip(actions + noise * (high - low) / 2, low, high)
        if exploration.random_action_prob:
            chosen = rng.random(len(actions)) < exploration.random_action_prob
            if space.discrete:
                actions[chosen] = space.start + rng.integers(space.size, size=chosen.sum())
            else:
                actions[chosen] = rng.uniform(low, high, (chosen.sum(), space.size))
        return actions

    return explore


def at_random(spec: Spec, seed: int | np.random.Generator) -> Act:
    """Uniformly among the actions that are allowed."""
    space, rng = spec.action, np.random.default_rng(seed)

    def among_allowed(observations: Array) -> Array:
        draws = rng.random((len(observations), space.size)) + spec.allowed(observations)
        return space.start + draws.argmax(1)

    def blank(observations: Array) -> Array:
        rows = len(observations)
        return (
            np.zeros(rows, np.int64) if space.discrete else np.zeros((rows, space.size), np.float32)
        )

    return among_allowed if spec.allowed_by else exploring(blank, space, UNIFORM, rng)


def propensity(is_greedy: Array, epsilon: float, space: Space) -> Array:
    """The chance that ε-greedy exploration gave a discrete action."""
    return epsilon / space.size + (1 - epsilon) * is_greedy
