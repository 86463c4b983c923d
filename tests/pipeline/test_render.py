import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageSequence

from offrl.core.errors import UserError
from offrl.pipeline.cli import render
from offrl.pipeline.cli.render import record_episode
from offrl.policies.snapshots import encode
from tests.helpers import rollout, trained

# The five steps come at 50 a second, so every second one is kept, and the last.
BRIGHTNESS = [0, 80, 160, 200]


def snapshot_in(folder, env):
    policy = trained("bc", rollout(env, 20), 1, hidden=(8,)).policy
    (snapshot := folder / "policy.safetensors").write_bytes(encode(policy.snapshot()))
    return snapshot


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())  # it sets MUJOCO_GL
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)  # and this, when it fails

    def record(name, env="tests.envs:Drawn-v0"):
        record_episode(snapshot_in(tmp_path, env), tmp_path / name, seed=0)
        return tmp_path / name

    return record


def test_a_gif_plays_the_episode_in_real_time(record, capsys):
    with Image.open(record("episode.GIF")) as gif:
        frames = [frame.convert("L").getpixel((0, 0)) for frame in ImageSequence.Iterator(gif)]
        assert (frames, gif.info["duration"]) == (BRIGHTNESS, 40)
    assert "5 steps" in capsys.readouterr().out


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_a_video_holds_the_same_frames(record):
    decode = ["ffmpeg", "-i", record("episode.mp4"), "-f", "rawvideo", "-pix_fmt", "gray", "-"]
    pixels = np.frombuffer(subprocess.run(decode, capture_output=True).stdout, np.uint8)
    frames = pixels.reshape(-1, 16, 22)
    assert frames[:, 4, 4].tolist() == pytest.approx(BRIGHTNESS, abs=10)  # lossy


def test_what_is_missing_is_named_and_no_file_is_left(record, tmp_path):
    os.environ["PATH"] = ""
    with pytest.raises(UserError, match="needs a working ffmpeg"):
        record("episode.mp4")
    with pytest.raises(UserError, match=r"cannot render here .*libosmesa6"):
        record("episode.gif", env="tests.envs:Forever-v0")
    assert [file.name for file in tmp_path.iterdir()] == ["policy.safetensors"]


def test_mujoco_renders_or_says_in_one_line_what_to_install(tmp_path):
    out = tmp_path / "episode.gif"
    command = [sys.executable, "-m", "offrl", "render", snapshot_in(tmp_path, "Hopper-v5"), out]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        assert "libosmesa6" in done.stderr.splitlines()[-1]
    else:
        with Image.open(out) as gif:
            assert gif.n_frames > 1


@pytest.mark.parametrize(("env", "camera"), [("Hopper-v5", 0), ("InvertedPendulum-v5", -1)])
def test_the_camera_follows_a_robot_that_can_leave_the_picture(record, monkeypatch, env, camera):
    cameras = set()

    def frame(simulator):
        cameras.add(simulator.env.unwrapped.mujoco_renderer.camera_id)
        return Image.new("RGB", (2, 2))

    monkeypatch.setattr(render, "_frame", frame)
    record("episode.gif", env)
    assert cameras == {camera}  # Hopper's only camera tracks it, and -1 stands still
