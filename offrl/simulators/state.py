"""Saving a simulator's state as a vector of float64, and putting it back."""

from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from offrl.core.buffer import Array


class StateAccess(Protocol):
    def save(self) -> Array: ...

    def restore(self, state: Array) -> None: ...


def state_access(env: gym.Env[Any, Any]) -> StateAccess | None:
    if env.has_wrapper_attr("save_state") and env.has_wrapper_attr("restore_state"):
        return _OwnMethods(env)
    modules = [base.__module__ for base in type(env.unwrapped).__mro__]
    if "gymnasium.envs.mujoco.mujoco_env" in modules:
        return _MuJoCo(env.unwrapped)
    if any(module.startswith("gymnasium.envs.classic_control") for module in modules):
        return _ClassicControl(env.unwrapped)
    return None


class _OwnMethods:
    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self._save = env.get_wrapper_attr("save_state")
        self._restore = env.get_wrapper_attr("restore_state")

    def save(self) -> Array:
        return np.array(self._save(), np.float64).ravel()

    def restore(self, state: Array) -> None:
        self._restore(state.copy())


class _ClassicControl:
    def __init__(self, env: Any) -> None:
        self.env = env

    def save(self) -> Array:
        return np.array(self.env.state, np.float64)

    def restore(self, state: Array) -> None:
        self.env.state = state.copy()


class _MuJoCo:
    """MuJoCo's integration state, then the bodies' positions.

    Ant and Humanoid measure speed from the positions that the last step left behind, which lag
    those that `mj_forward` computes. Other projects' files hold only qpos and qvel.
    """

    def __init__(self, env: Any) -> None:
        import mujoco

        self.mujoco, self.model, self.data = mujoco, env.model, env.data
        self.fields = mujoco.mjtState.mjSTATE_INTEGRATION
        self.size = mujoco.mj_stateSize(self.model, self.fields)

    def save(self) -> Array:
        state = np.empty(self.size)
        self.mujoco.mj_getState(self.model, self.data, state, self.fields)
        return np.concatenate([state, self.data.xpos.ravel(), self.data.xipos.ravel()])

    def restore(self, state: Array) -> None:
        model, data = self.model, self.data
        if len(state) == model.nq + model.nv:
            data.qpos[:], data.qvel[:] = state[: model.nq], state[model.nq :]
            self.mujoco.mj_forward(model, data)
        else:
            self.mujoco.mj_setState(model, data, state[: self.size].copy(), self.fields)
            self.mujoco.mj_forward(model, data)
            data.xpos[:], data.xipos[:] = state[self.size :].reshape(2, -1, 3)
