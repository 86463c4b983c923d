"""A Gymnasium environment with flat observations and actions."""

import functools
import math
import warnings
import weakref
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from offrl.core.buffer import Array
from offrl.core.errors import UserError
from offrl.core.modules import imported, module_of
from offrl.core.spaces import EnvSpec, Space, Spec
from offrl.simulators.state import state_access

# For environments that register no limit, so that no episode runs for ever.
DEFAULT_TIME_LIMIT = 10_000


class Simulator:
    def __init__(self, env: EnvSpec, **options: Any) -> None:
        if "mujoco" in str(getattr(gym.registry.get(env.id), "entry_point", "")):
            _route_mujoco_warnings()
        if module := module_of(env.id):
            imported(module)  # or Gymnasium would import it
        try:
            self.env = gym.make(env.id, **{"disable_env_checker": True, **_pinned(env), **options})
        except Exception as error:  # it runs the user's own code, which may raise anything
            reason = str(error).split(" was raised from")[0]
            raise UserError(
                f"cannot make '{env.id}': {reason} "
                "(give a Gymnasium id or module:Id-v0, and check env_kwargs)"
            ) from error
        weakref.finalize(self, self.env.close)  # it may hold processes or files
        self.time_limit = self.env.spec.max_episode_steps if self.env.spec else None
        if self.time_limit is None:
            self.env = gym.wrappers.TimeLimit(self.env, DEFAULT_TIME_LIMIT)
        self._observations, self._actions = self.env.observation_space, self.env.action_space
        self.spec = Spec(
            observation=observation_space(self._observations),
            action=action_space(self._actions),
            env=env,
        )
        self.state = state_access(self.env)

    def reset(self, seed: int) -> Any:
        return self._flatten(self.env.reset(seed=seed)[0])

    def step(self, action: Array) -> tuple[Any, float, bool, bool]:
        space = self._actions
        shaped = int(action) if self.spec.action.discrete else action.reshape(space.shape or ())
        observation, reward, terminated, truncated, _ = self.env.step(shaped)
        if not math.isfinite(reward):
            raise UserError(f"the environment gave a reward of {reward}")
        return self._flatten(observation), float(reward), bool(terminated), bool(truncated)

    def _flatten(self, observation: Any) -> Any:
        if self.spec.observation.discrete:
            return int(observation)
        if self.spec.observation.parts:
            observation = spaces.flatten(self._observations, observation)
        return np.array(observation, np.float32).ravel()


def _pinned(env: EnvSpec) -> dict[str, Any]:
    """FrozenLake draws its random map without a seed, so each simulator would be another world."""
    if env.id.startswith("FrozenLake") and not env.kwargs.get("map_name", True):
        from gymnasium.envs.toy_text.frozen_lake import generate_random_map

        return env.kwargs | {"desc": env.kwargs.get("desc") or generate_random_map(seed=0)}
    return env.kwargs


@functools.cache
def _route_mujoco_warnings() -> None:
    """MuJoCo would print each one for every simulator, and write it to a file in the folder."""
    import mujoco

    def warn(message: str) -> None:
        deprecated = "deprecated" in message  # about Gymnasium's own models
        warnings.warn(message, DeprecationWarning if deprecated else RuntimeWarning, stacklevel=1)

    mujoco.set_mju_user_warning(warn)


def observation_space(space: gym.Space[Any]) -> Space:
    if isinstance(space, spaces.Discrete):
        return Space(size=int(space.n), discrete=True, start=int(space.start))
    parts = tuple(_parts(space, ()))
    named = isinstance(space, spaces.Dict | spaces.Tuple)
    return Space(size=sum(width for _, width in parts), parts=parts if named else ())


def _parts(space: gym.Space[Any], path: tuple[str, ...]) -> Iterator[tuple[str, int]]:
    name = "/".join(path)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _parts(inner, (*path, str(key)))
    elif isinstance(space, spaces.Box) and is_image(space.shape, space.dtype):
        raise UserError(f"image observations ({name or space}) are not supported; use vectors")
    elif isinstance(space, spaces.Box | spaces.Discrete):
        yield name, spaces.flatdim(space)
    else:
        raise UserError(f"{space} observations are not supported; use Box, Discrete, Dict or Tuple")


def is_image(shape: tuple[int, ...], dtype: Any) -> bool:
    return len(shape) >= 3 or (len(shape) == 2 and dtype == np.uint8 and min(shape) >= 16)


def action_space(space: gym.Space[Any]) -> Space:
    if isinstance(space, spaces.Discrete):
        return Space(size=int(space.n), discrete=True, start=int(space.start))
    if not (isinstance(space, spaces.Box) and space.is_bounded() and space.dtype.kind == "f"):
        raise UserError(f"{space} actions are not supported; use Discrete or a bounded float Box")
    low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
    return Space(size=len(low), low=low, high=high)
