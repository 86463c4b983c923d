"""Minari datasets, in and out, through the minari library."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from itertools import starmap
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from offrl.core.buffer import Array, Buffer
from offrl.core.errors import UserError, needs_extra
from offrl.core.spaces import EnvSpec, Space
from offrl.datasets.log import Log, Need
from offrl.datasets.options import ImportOptions
from offrl.datasets.readers.arrays import join_episodes, log_of
from offrl.simulators.simulator import Simulator, action_space, observation_space

with needs_extra("minari"):
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage


def read_minari(folder: Path, options: ImportOptions, need: Need) -> Log:
    """`folder` is the one that holds metadata.json."""
    metadata = MinariStorage.read_raw_metadata(folder)
    if not {"observation_space", "action_space"} <= metadata.keys():
        # Minari would find them by calling whatever function the file names.
        raise UserError("its metadata.json does not state its spaces; save it with a newer Minari")
    storage = MinariStorage.read(folder)
    observation = observation_space(storage.observation_space)
    is_joint = isinstance(storage.action_space, spaces.Tuple | spaces.MultiDiscrete)

    def padded(number: int, episode: dict[str, Any]) -> dict[str, Array]:
        seen, steps = (
            dict(_leaves(episode["observations"], "observations")),
            len(episode["rewards"]),
        )
        rows = len(next(iter(seen.values())))
        if rows not in (steps, steps + 1):
            raise UserError(f"episode {number} has {rows} observations for {steps} steps")
        for key in ("actions", "rewards", "terminations", "truncations"):
            for name, values in _leaves(episode[key], key):
                seen[name] = np.concatenate([values, np.zeros_like(values[:1])])[:rows]
        return seen | {"final": np.arange(rows) == steps}

    episodes = enumerate(storage.get_episodes(range(storage.total_episodes)))
    log = log_of("Minari", join_episodes(starmap(padded, episodes), need), options)
    log.env, note = _registered_env(metadata.get("env_spec"))
    log.provenance = {"dataset_id": metadata.get("dataset_id"), **note}
    log.final_rows = log.arrays[log.names.pop(log.names.index("final"))]
    log.observation = None if "observation" in options.columns else observation
    log.action = (
        None if is_joint or "action" in options.columns else action_space(storage.action_space)
    )
    return log


def _leaves(values: Any, name: str) -> Iterator[tuple[str, Array]]:
    if isinstance(values, dict | tuple):
        for key, inner in values.items() if isinstance(values, dict) else enumerate(values):
            yield from _leaves(inner, f"{name}/{key}")
    else:
        yield name, np.asarray(values)


def _registered_env(text: str | None) -> tuple[EnvSpec | None, dict[str, str]]:
    """Only by its id: the entry point that a file names is never imported."""
    if not text:
        return None, {}
    stated = json.loads(text)
    known = gym.registry.get(stated["id"])
    if known is None or stated.get("additional_wrappers") or not known.entry_point:
        why = "was wrapped" if known else "is not installed"
        return None, {"no_simulator": f"{stated['id']} {why}"}
    kwargs = {k: v for k, v in (stated.get("kwargs") or {}).items() if known.kwargs.get(k) != v}
    kwargs.pop("render_mode", None)
    if stated.get("max_episode_steps") not in (None, known.max_episode_steps):
        kwargs["max_episode_steps"] = stated["max_episode_steps"]
    return EnvSpec(id=stated["id"], kwargs=kwargs), {}


def write_minari(buffer: Buffer, breaks: Array, target: Path) -> None:
    """Minari stores each observation once, so a break in continuity has to end an episode."""
    spec = buffer.header.spec
    env = Simulator(spec.env).env if spec.env else None
    observations = env.observation_space if env else _gym_space(spec.observation)
    actions = env.action_space if env else _gym_space(spec.action)
    stops = np.flatnonzero(buffer.ends | np.append(breaks, False)) + 1

    def episodes() -> Iterator[EpisodeBuffer]:
        for start, stop in zip([0, *stops], stops, strict=False):
            rows = buffer[start:stop]
            rows = rows.head(len(rows))
            seen = np.concatenate([rows.observation, rows.next_observation[-1:]])
            yield EpisodeBuffer(
                observations=_unflatten(seen, observations),
                actions=_unflatten(rows.action, actions),
                rewards=rows.reward,
                terminations=rows.terminated,
                truncations=rows.truncated,
            )

    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        data = Path(folder, "data").resolve()
        # Gymnasium cannot write out an environment that was registered by its class.
        named = env.spec if env and env.spec and isinstance(env.spec.entry_point, str) else None
        storage = MinariStorage.new(data, observations, actions, named)
        storage.update_metadata({"dataset_id": target.name, "minari_version": minari.__version__})
        storage.update_episodes(episodes())
        target.mkdir()
        shutil.move(data, target / "data")


def _gym_space(space: Space) -> gym.Space[Any]:
    if space.discrete:
        return spaces.Discrete(space.size, start=space.start)
    if space.parts:
        return spaces.Dict(
            [(key.replace("/", "."), _gym_space(Space(size=n))) for key, n in space.parts]
        )
    if space.low is None:
        return spaces.Box(-np.inf, np.inf, (space.size,), np.float32)
    return spaces.Box(np.array(space.low, np.float32), np.array(space.high, np.float32))


def _unflatten(rows: Array, space: gym.Space[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        edges = np.cumsum([spaces.flatdim(inner) for inner in space.values()])[:-1]
        parts = np.split(rows, edges, axis=1)
        return {key: _unflatten(part, space[key]) for key, part in zip(space, parts, strict=True)}
    if isinstance(space, spaces.Tuple):
        return tuple(
            _unflatten(rows, spaces.Dict([(str(i), s) for i, s in enumerate(space)])).values()
        )
    if isinstance(space, spaces.Discrete) and rows.ndim == 2:
        return rows.argmax(1) + space.start
    return rows.reshape(len(rows), *space.shape or ()).astype(space.dtype)
