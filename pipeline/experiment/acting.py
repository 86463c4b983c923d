"""Ways to play a policy: with exploration, and for its return."""

from functools import partial

import numpy as np

from pipeline.core.buffer import Array
from pipeline.core.plans import Exploration
from pipeline.core.settings import derive_seed
from pipeline.core.spaces import Space
from pipeline.envs.rollouts import Act, Arena, Episode
from pipeline.envs.simulator import Simulator
from pipeline.experiment.policy import Policy

UNIFORM = Exploration(random_action_prob=1.0)


def exploring(act: Act, space: Space, exploration: Exploration, seed: int) -> Act:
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


def actor(policy: Policy, seed: int) -> Act:
    """The policy as it is evaluated. The seed matters only to the random agent."""
    if policy.agent.is_random:
        return exploring(policy.act, policy.spec.action, UNIFORM, seed)
    return policy.act


def episode_returns(arena: Arena, act: Act, episodes: int, seed: int) -> Array:
    seeds = [derive_seed("return", seed, number) for number in range(episodes)]
    return np.array(arena.play([partial(_episode_return, s) for s in seeds], act))


def _episode_return(seed: int, simulator: Simulator) -> Episode[float]:
    observation, total = simulator.reset(seed), 0.0
    while True:
        observation, reward, terminated, truncated = simulator.step((yield observation))
        total += reward
        if terminated or truncated:
            return total
