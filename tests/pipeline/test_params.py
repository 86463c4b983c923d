"""A mistake is refused before any work, in one line that names the key and the fix."""

import copy
import io

import pytest
from ruamel.yaml import YAML

from offrl.core.errors import UserError
from offrl.pipeline.cli.init import presets
from offrl.pipeline.config.grid import Grid
from offrl.pipeline.config.layout import Run
from offrl.pipeline.config.names import read_yaml
from offrl.pipeline.config.params import load_params
from tests.project import edited

DEFAULT = read_yaml(presets()["default"])


def checked(changes):
    YAML().dump(edited(copy.deepcopy(DEFAULT), changes), text := io.StringIO())
    grid = Grid(load_params(text.getvalue()))
    grid.check()
    return grid


DDPG, FINAL = DEFAULT["agents"]["ddpg"], DEFAULT["datasets"]["final"]
MISTAKES = {
    "agents.bcq.phy: unknown key; did you mean 'phi'": {"agents.bcq.phy": 0.1},
    "agents.bcq.update: unknown key; did you mean 'updates'": {"agents.bcq.update": 5},
    "agents.bcq.prioritized.alfa: unknown key; did you mean 'alpha'": {
        "agents.bcq.prioritized": {"alfa": 1}
    },
    "train.snapshot: unknown key; did you mean 'snapshots'": {"train.snapshot": 5},
    "seed: unknown key; did you mean 'seeds'": {"seed": 5},
    "behaviors.expert.nois: unknown key; did you mean 'noise'": {"behaviors.expert.nois": 1},
    "datasets.final.steps: unknown key": {"datasets.final.steps": 1},
    "agents.bcq.phi: should be a valid number; got 'high'": {"agents.bcq.phi": "high"},
    "agents.bcq.hidden: should be a list such as": {"agents.bcq.hidden": 64},
    "agents.ddpg.gamma: should be less than 1": {"agents.ddpg.gamma": 1},
    "train.updates: should be a valid integer; got True": {"train.updates": True},
    "compute.workers: should be auto or": {"compute.workers": 0},
    "seeds: should not repeat": {"seeds": [1, 1]},
    "behaviors: should be a mapping": {"behaviors": None},
    "agents.bcq.algorithm: unknown algorithm 'BQC'; .*bc": {"agents.bcq.algorithm": "BQC"},
    "agents.bcq.algorithm: cannot import 'nowhere'": {"agents.bcq.algorithm": "nowhere:Agent"},
    "env: cannot make 'Hoper-v5': .*Hopper": {"env": "Hoper-v5"},
    "behaviors.explorer.env: a behavior needs a simulator": {"env": None},
    "datasets.final.kind: .*did you mean 'replay'": {"datasets.final.kind": "reply"},
    "datasets.final.source: .*did you mean 'data/behaviors/explorer'": {
        "datasets.final.source": "data/behaviors/explore"
    },
    "datasets.mine.source: 'x.csv' does not exist": {
        "datasets.mine": {"kind": "file", "source": "x.csv"}
    },
    "datasets.mine.source: 's3://bucket/x.csv' is a URL": {
        "datasets.mine": {"kind": "file", "source": "s3://bucket/x.csv"}
    },
    "sources go round in a circle: a → b → a": {
        "datasets.a": {"kind": "file", "source": "data/mixtures/b.parquet"},
        "mixtures": {"b": {"first": "data/buffers/a.parquet", "second": "x.csv"}},
    },
    r"datasets.other \(Pendulum-v1\) and datasets.final \(Hopper-v5\) cannot be replicates": {
        "behaviors.swing": {"algorithm": "random", "env": "Pendulum-v1", "steps": 10},
        "datasets.other": {"kind": "replay", "source": "data/behaviors/swing", "group": "final"},
    },
    r"agents: rename '\$\(id\)'": {"agents": {"$(id)": DDPG}},
    "agents: rename 'a.b'": {"agents": {"a.b": DDPG}},
    "agents: 'a' collides with 'A'": {"agents": {"a": DDPG, "A": DDPG}},
    ".*'x-y × z' collides with 'x × y-z'": {
        "datasets": {"x-y": FINAL, "x": FINAL},
        "agents": {"z": DDPG, "y-z": DDPG},
    },
    r"behaviors.explorer: ddpg needs continuous actions, and these are Discrete\(2\); use .*dqn": {
        "env": "CartPole-v1"
    },
    "agents.t on datasets.final: bcql needs discrete actions": {"agents.t": {"algorithm": "bcql"}},
    "agents.bcq on datasets.concurrent: .*future": {"agents.bcq.reuse_generative_model": True},
    "agents.c on datasets.final: bc has no critic": {
        "agents.c": {"algorithm": "bc", "prioritized": True}
    },
    "agents.bcq.per_dataset.finl: .*did you mean 'final'": {"agents.bcq.per_dataset": {"finl": {}}},
    "behaviors.expert: it would never learn": {"behaviors.expert.steps": 500},
    "datasets.imitation: steps: .*GB of memory": {
        "datasets.imitation.steps": 1e9,
        "env": "Humanoid-v5",
    },
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(UserError, match=f"^params.yaml: {message}") as error:
        checked(MISTAKES[message])
    assert "\n" not in str(error.value)


def test_broken_yaml_and_repeated_keys_name_their_line():
    for text in ("env: a\nseeds: [0\n", "env: a\nenv: b\n"):
        with pytest.raises(UserError, match="line 2"):
            load_params(text)


def test_overrides_and_defaults_are_resolved():
    assert read_yaml("[3e-4, 1e6, 20_000]") == [3e-4, 1e6, 20_000]
    overrides = {"final": {"phi": 0.2, "snapshots": 2}}
    grid = checked({"agents.bcq.updates": 1e6, "agents.bcq.per_dataset": overrides})
    final, other = (grid.train_plan(Run(name, "bcq", "", 0)) for name in ("final", "imitation"))
    assert (final.updates, final.snapshots, final.recipe.config["phi"]) == (10**6, 2, 0.2)
    assert (other.snapshots, other.recipe.config["phi"], other.recipe.config["lmbda"]) == (
        5,
        0.05,
        0.75,
    )


def test_a_source_may_be_a_buffer_that_is_yet_to_be_collected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blind = {"kind": "file", "source": "data/buffers/final.parquet", "env": None}
    assert ("blind", "bcq") in checked({"datasets.blind": blind}).params.cells()
    (leftover := tmp_path / "data/buffers/fina.parquet").parent.mkdir(parents=True)
    leftover.touch()
    with pytest.raises(
        UserError, match=r"no entry here makes .* did you mean 'data/buffers/final.parquet'"
    ):
        checked({"datasets.blind": blind | {"source": "data/buffers/fina.parquet"}})


@pytest.mark.parametrize("name", presets())
def test_presets_are_valid(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grid = Grid(load_params(presets()[name]))
    grid.check()
    agents = list(map(grid.train_plan, grid.params.runs()))
    for plan in [*agents, *map(grid.behavior_plan, grid.params.behaviors)]:
        assert plan.recipe.config["normalize_observations"] == (
            name not in ("study", "paper", "concurrent")
        )
