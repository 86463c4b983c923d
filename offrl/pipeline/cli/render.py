import math
import os
import subprocess
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from offrl.api.policies import own_policy
from offrl.core.errors import UserError
from offrl.core.files import atomic
from offrl.core.modules import imported, module_of
from offrl.simulators.simulator import Simulator

_MOST_FRAMES_A_SECOND = 30
_HOW_TO_RENDER = (
    "MuJoCo needs a display, or OSMesa (`apt-get install libosmesa6`), or MUJOCO_GL=egl with a "
    "GPU; classic-control and toy-text environments need `pip install pygame-ce`"
)


def record_episode(source: Path, out: Path, seed: int) -> None:
    if out.suffix.lower() not in _WRITERS:
        raise UserError(f"{out} should end in .gif or .mp4")
    policy = own_policy(source)
    if not policy.spec.env:
        raise UserError("this policy's data has no simulator, so there is nothing to render")
    if module := module_of(policy.spec.env.id):
        imported(module)
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "osmesa")
    try:
        simulator = Simulator(policy.spec.env, render_mode="rgb_array")
        if not any("camera" in key for key in policy.spec.env.kwargs):
            _follow_the_robot(simulator)
        observation, first = simulator.reset(seed), _frame(simulator)
    except Exception as error:  # each graphics library fails in a way of its own
        # A half-built renderer fails again when it is freed, which would bury the message.
        sys.unraisablehook = lambda _: None
        raise UserError(
            f"cannot render here ({error.__cause__ or error}). {_HOW_TO_RENDER}"
        ) from error
    rate = simulator.env.metadata.get("render_fps", _MOST_FRAMES_A_SECOND)
    skip, act = math.ceil(rate / _MOST_FRAMES_A_SECOND), policy.acting_in(policy.spec, seed)
    rewards: list[float] = []

    def later_frames(observation: Any) -> Iterator[Image.Image]:
        over = False
        while not over:
            observation, reward, *ends = simulator.step(act(np.array([observation]))[0])
            rewards.append(reward)
            if (over := any(ends)) or len(rewards) % skip == 0:
                yield _frame(simulator)

    with simulator.env, atomic(out) as temporary:
        _WRITERS[out.suffix.lower()](temporary, first, later_frames(observation), rate / skip)
    print(f"{out}: {len(rewards)} steps, return {sum(rewards):.1f}")


def _follow_the_robot(simulator: Simulator) -> None:
    """Gymnasium's default MuJoCo camera stands still, so a robot that runs leaves the picture."""
    if renderer := getattr(simulator.env.unwrapped, "mujoco_renderer", None):
        names = [renderer.model.camera(index).name for index in range(renderer.model.ncam)]
        if "track" in names:
            renderer.camera_id = names.index("track")


def _frame(simulator: Simulator) -> Image.Image:
    return Image.fromarray(np.asarray(simulator.env.render()))


def _write_gif(path: Path, first: Image.Image, rest: Iterator[Image.Image], rate: float) -> None:
    first.save(path, "GIF", save_all=True, append_images=rest, duration=1000 / rate, loop=0)


def _write_mp4(path: Path, first: Image.Image, rest: Iterator[Image.Image], rate: float) -> None:
    raw = f"-f rawvideo -pix_fmt rgb24 -s {first.width}x{first.height} -r {rate} -i -"
    video = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -pix_fmt yuv420p -f mp4"  # players need even sides
    command = ["ffmpeg", "-v", "error", *raw.split(), *video.split(), f"file:{path}"]
    try:
        with subprocess.Popen(command, stdin=subprocess.PIPE) as ffmpeg:
            assert ffmpeg.stdin
            ffmpeg.stdin.writelines(frame.tobytes() for frame in chain([first], rest))
        failed = bool(ffmpeg.returncode)
    except FileNotFoundError, BrokenPipeError:
        failed = True
    if failed:
        raise UserError("writing .mp4 needs a working ffmpeg; install it, or write a .gif")


_WRITERS = {".gif": _write_gif, ".mp4": _write_mp4}
