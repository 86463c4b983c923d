"""Environments whose values are known in closed form."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

LOW, HIGH = np.float32([0, -5]), np.float32([100, 1])
TARGET = np.float32([100, -5])


def reward_of(action):
    """From 0 to 1 across the uneven bounds. It is linear, so a small critic can fit it exactly."""
    return 1 - np.abs((action - TARGET) / (HIGH - LOW)).mean(-1)


class Forever(gym.Env):
    """It never terminates, so Q(s, a) = r(a) + γ·r(π) / (1 − γ) for a constant policy π."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)
    action_space = spaces.Box(LOW, HIGH)

    def __init__(self, reward_scale=1.0):
        self.reward_scale = reward_scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angle = self.np_random.uniform(0, 2 * np.pi)
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.angle += 1
        return self.observe(), self.reward_scale * float(reward_of(action)), False, False, {}

    def observe(self):
        return np.float32([np.cos(self.angle), np.sin(self.angle)])


class Restorable(Forever):
    def save_state(self):
        return [self.angle]

    def restore_state(self, state):
        (self.angle,) = state


class WithDict(Forever):
    observation_space = spaces.Dict(
        [
            ("z", spaces.Box(-1, 1, (2,), np.float32)),
            ("a", spaces.Dict({"side": spaces.Discrete(2)})),
        ]
    )

    def observe(self):
        return {"z": super().observe(), "a": {"side": int(np.sin(self.angle) > 0)}}


class Drawn(Forever):
    """Each frame is brighter than the last, and has odd sides."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode, self.steps = render_mode, 0

    def step(self, action):
        self.steps += 1
        return super().step(action)

    def render(self):
        return np.full((15, 21, 3), 40 * self.steps, np.uint8)


for name in ("Forever", "Restorable", "WithDict", "Drawn"):
    gym.register(f"{name}-v0", f"{__name__}:{name}", max_episode_steps=5)
gym.register(
    "DoubledCliff-v0",
    lambda: gym.wrappers.TransformReward(gym.make("CliffWalking-v1"), lambda reward: 2 * reward),
)
