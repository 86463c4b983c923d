import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from pipeline.api import load_policy
from pipeline.core.errors import UserError
from pipeline.core.files import atomic
from pipeline.envs.simulator import Simulator
from pipeline.experiment.acting import actor

_MOST_FRAMES_A_SECOND = 30
_HOW_TO_RENDER = (
    "MuJoCo needs a display, or OSMesa (`apt-get install libosmesa6`), or MUJOCO_GL=egl with a "
    "GPU; classic-control and toy-text environments need `pip install pygame-ce`"
)


def record_episode(source: Path, out: Path, seed: int) -> None:
    if out.suffix not in (".gif", ".mp4"):
        raise UserError(f"{out} should end in .gif or .mp4")
    policy = load_policy(source)
    if not policy.spec.env:
        raise UserError("this policy's data has no simulator, so there is nothing to render")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "osmesa")
    try:
        simulator = Simulator(policy.spec.env, render_mode="rgb_array")
        observation = simulator.reset(seed)
        frames = [simulator.env.render()]
    except Exception as error:  # each graphics library fails in a way of its own
        raise UserError(
            f"cannot render here ({error.__cause__ or error}). {_HOW_TO_RENDER}"
        ) from error
    rate = simulator.env.metadata.get("render_fps", _MOST_FRAMES_A_SECOND)
    skip, act = -(-rate // _MOST_FRAMES_A_SECOND), actor(policy, seed)
    total, steps, over = 0.0, 0, False
    while not over:
        observation, reward, terminated, truncated = simulator.step(act(np.array([observation]))[0])
        total, steps, over = total + reward, steps + 1, terminated or truncated
        if steps % skip == 0 or over:
            frames.append(simulator.env.render())
    simulator.env.close()
    with atomic(out) as temporary:
        (_write_gif if out.suffix == ".gif" else _write_mp4)(
            temporary, np.array(frames), rate / skip
        )
    print(f"{out}: {steps} steps, return {total:.1f}")


def _write_gif(path: Path, frames: np.ndarray, rate: float) -> None:
    from PIL import Image

    first, *rest = map(Image.fromarray, frames)
    first.save(path, "GIF", save_all=True, append_images=rest, duration=1000 / rate, loop=0)


def _write_mp4(path: Path, frames: np.ndarray, rate: float) -> None:
    _, height, width, _ = frames.shape
    raw = [
        "-f",
        "rawvideo",
        "-pix_fmt",
        "rgb24",
        "-s",
        f"{width}x{height}",
        "-r",
        str(rate),
        "-i",
        "-",
    ]
    video = [
        "-vf",
        "pad=ceil(iw/2)*2:ceil(ih/2)*2",
        "-pix_fmt",
        "yuv420p",
        "-f",
        "mp4",
        f"file:{path}",
    ]
    try:
        subprocess.run(["ffmpeg", "-v", "error", *raw, *video], input=frames.tobytes(), check=True)
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        raise UserError(
            "writing .mp4 needs a working ffmpeg; install it, or write a .gif"
        ) from error
