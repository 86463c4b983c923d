import os
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageSequence

from pipeline.commands.render import record_episode
from pipeline.core.errors import UserError
from pipeline.storage.snapshots import encode
from tests.helpers import rollout, trained

# The five steps come at 50 a second, so every second one is kept, and the last.
BRIGHTNESS = [0, 80, 160, 200]


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())  # it sets MUJOCO_GL

    def record(name, env="tests.envs:Drawn-v0"):
        policy = trained("bc", rollout(env, 20), 1, hidden=(8,)).policy
        (snapshot := tmp_path / "policy.safetensors").write_bytes(encode(policy.snapshot()))
        record_episode(snapshot, tmp_path / name, seed=0)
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
