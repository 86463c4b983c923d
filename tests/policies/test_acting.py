import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import offrl
from offrl.core.spaces import EnvSpec
from offrl.datasets.parquet import buffer_bytes
from offrl.policies.onnx_format import OnnxPolicy, onnx_bytes
from offrl.policies.snapshots import encode
from tests.helpers import DISCRETE, TABULAR, UNEVEN, random_buffer, rollout, trained


def test_a_loaded_random_policy_is_random(tmp_path):
    offrl.fit("random", random_buffer(DISCRETE), updates=1).save(tmp_path / "p")
    policy = offrl.load_policy(tmp_path / "p")
    actions = [policy.act(np.zeros(5)) for _ in range(900)]
    np.testing.assert_allclose(np.bincount(actions), 300, atol=50)


@pytest.mark.parametrize(("spec", "none"), [(DISCRETE, -1), (UNEVEN, np.nan)])
def test_an_exported_policy_gives_no_action_for_an_unsound_observation(spec, none):
    policy = trained("bc", random_buffer(spec), 1, hidden=(8,)).policy
    seen = np.float32([[0] * 5, [np.nan] * 5, [0, 0, np.inf, 0, 0]])
    (actions,) = OnnxPolicy(onnx_bytes(policy)).session.run(None, {"observation": seen})
    np.testing.assert_allclose(actions[0], policy.act(seen[0]), atol=1e-4)
    np.testing.assert_array_equal(actions[1:], none)


def test_a_module_that_only_a_file_names_is_never_imported(tmp_path):
    (tmp_path / "theirs.py").write_text("open('ran', 'w')\nfrom tests.envs import *")
    data = rollout("tests.envs:Forever-v0", 5)
    spec = data.header.spec.model_copy(update={"env": EnvSpec(id="theirs:Forever-v0")})
    data = replace(data, header=data.header.model_copy(update={"spec": spec}))
    (tmp_path / "data.parquet").write_bytes(buffer_bytes(data))
    snapshot = trained("bc", data, 1, hidden=(8,)).policy.snapshot()
    (tmp_path / "env.safetensors").write_bytes(encode(snapshot))
    snapshot.metadata["recipe"]["algorithm"] = "theirs:Agent"
    (tmp_path / "agent.safetensors").write_bytes(encode(snapshot))

    def offrl_command(line):
        command = [sys.executable, "-m", "offrl", *line.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    for line in (
        "export agent.safetensors p.onnx",
        "export data.parquet mine-v0",
        "render env.safetensors p.gif",
        "import data.parquet mine.parquet",
    ):
        assert "needs the module 'theirs'" in offrl_command(line)
    assert not (tmp_path / "ran").exists()
    assert "error" not in offrl_command("export data.parquet mine-v0 --import theirs")
    assert (tmp_path / "ran").exists()


def test_many_rows_of_few_states_get_each_states_own_action():
    states = TABULAR.observation.model_copy(update={"start": 3})
    data = random_buffer(TABULAR)
    data.observation[:] += 3
    data.next_observation[:] += 3
    spec = TABULAR.model_copy(update={"observation": states})
    data = replace(data, header=data.header.model_copy(update={"spec": spec}))
    policy = trained("q_learning", data, 50).policy
    alone = [policy.act(state) for state in data.observation]
    assert len(set(alone)) > 1
    np.testing.assert_array_equal(policy.act(data.observation), alone)
