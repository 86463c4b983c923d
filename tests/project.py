"""A copy of the project in a scratch folder, driven through the real DVC."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import quote

from ruamel.yaml import YAML

from offrl.core.files import file_digest, files_under

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
TINY = {
    "env": "Hopper-v5",
    "seeds": [0, 1],
    "behaviors": {
        "expert": {
            "algorithm": "ddpg",
            "hidden": [8],
            "steps": 400,
            "warmup": 200,
            "noise": 0.3,
            "snapshots": 2,
            "selection_episodes": 1,
        }
    },
    "datasets": {
        "concurrent": {"kind": "replay", "source": "data/behaviors/expert", "growing": True},
        "imitation": {"kind": "rollout", "source": "data/behaviors/expert", "steps": 300},
    },
    "agents": {
        "ddpg": {"algorithm": "ddpg", "hidden": [8]},
        "bcq": {"algorithm": "bcq", "hidden": [8], "vae_hidden": [8], "phi": 0.05},
    },
    "train": {"updates": 200, "snapshots": 2},
    "evaluate": {"episodes": 2, "value_pairs": 4},
    "compute": {"workers": 2, "device": "cpu"},
}


def edited(params, changes):
    for dotted, value in changes.items():
        *path, last = dotted.split(".")
        inner = params
        for key in path:
            inner = inner[key]
        inner[last] = value
    return params


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


class Project:
    def __init__(self, path):
        self.path = Path(path)
        identity = {
            f"GIT_{who}_{key}": "test"
            for who in ("AUTHOR", "COMMITTER")
            for key in ("NAME", "EMAIL")
        }
        self.environment = (
            os.environ | identity | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        )

    @classmethod
    def create(cls, path, params=TINY):
        project = cls(path)
        shutil.copytree(ROOT / "offrl", project.path / "offrl")
        for name in (
            "dvc.yaml",
            ".dvcignore",
            ".gitignore",
            ".dvc/config",
            ".dvc/.gitignore",
            ".dvc/plots/curves.json",
        ):
            (project.path / name).parent.mkdir(exist_ok=True)
            shutil.copy(ROOT / name, project.path / name)
        project.write_params(params)
        project.run("git init -q")
        return project

    def copy(self, path):
        shutil.copytree(self.path, path, symlinks=True)
        return Project(path)

    def write_params(self, params):
        YAML().dump(params, self.path / "params.yaml")

    def edit(self, changes):
        self.write_params(edited(YAML(typ="safe").load(self.path / "params.yaml"), changes))

    def start(self, command, **environment):
        return subprocess.Popen(
            command.split(),
            cwd=self.path,
            env=self.environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            # A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def run(self, command, fails=False, **environment):
        process = self.start(command, **environment)
        output = process.communicate(timeout=900)[0]
        assert bool(process.returncode) == fails, output
        assert "Traceback" not in output, output
        return output

    def commit(self):
        self.run("git add -A")
        self.run("git commit -qm results")

    def digests(self):
        """Of all results. A job's manifest also names the commit, so it is left out."""
        files = [file for folder in ("data", "reports") for file in files_under(self.path / folder)]
        return {
            str(f.relative_to(self.path)): file_digest(f) for f in files if f.name != "job.json"
        }

    @property
    def database(self):
        return f"sqlite:///{quote(str(self.path))}/mlflow.db"

    def client(self, uri=None):
        from mlflow import MlflowClient

        return MlflowClient(uri or self.database)

    def runs(self, uri=None):
        client = self.client(uri)
        return client.search_runs([client.get_experiment_by_name("offrl").experiment_id])


def stages_run(output):
    """Beside `versions`, which always does."""
    return re.findall(r"Running stage '(?!versions')(.+)'", output)


def jobs_run(output):
    """How many jobs each stage really computed."""
    return {stage: int(count) for stage, count in re.findall(r"(?m)^(.+): ran (\d+) job", output)}
