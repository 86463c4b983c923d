"""An edit changes the digests of all that it affects, and of nothing else."""

import json

import h5py
import pytest
from ruamel.yaml import YAML

from offrl.core.errors import UserError
from offrl.core.spaces import EnvSpec
from offrl.pipeline.config.digests import Digests
from offrl.pipeline.config.params import load_params
from tests.project import ROOT, TINY, Project

SHOW = """
import json
from offrl.pipeline.config.digests import STAGES, Digests
from offrl.pipeline.config.params import load_params
digests = Digests(load_params())
found = digests.for_dvc(*STAGES)
jobs = {name: digests.job(name).digest for name, stage in STAGES.items() if stage.jobs}
print(json.dumps({"jobs": jobs | found["agents"], "stages": found["stages"] | found["agents"]}))
"""
EVALUATIONS = {"evaluate", "evaluate_behavior", "estimate_logs"}
ALL_JOBS = {"behave", "collect", "train", *EVALUATIONS}
# The file, an edit, the jobs that must be computed again, and further stages that must rerun.
EDITS = [
    ("training/learner.py", ("import torch\n", "import torch  # a comment\n\n"), set(), set()),
    ("training/learner.py", ("counting from 1.", "in other words."), set(), set()),
    ("pipeline/jobs/job.py", (">= 0.5", ">= 0.6"), set(), set()),
    ("pipeline/jobs/runner.py", ("timeout=1", "timeout=2"), set(), set()),
    ("pipeline/stages/running.py", ("reused earlier", "found earlier"), set(), set()),
    ("pipeline/stages/train.py", ("threads=plan.threads", "threads=1"), set(), {"train"}),
    (
        "pipeline/stages/train.py",
        ("if training.at_snapshot", "if True"),
        {"train", "behave"},
        set(),
    ),
    ("estimation/settings.py", ("= 15_000", "= 16_000"), EVALUATIONS, set()),
    ("evaluation/true_values.py", ("1e-3", "1e-4"), EVALUATIONS, set()),
    ("training/learner.py", ('"stray"', '"other"'), {"behave", "train"}, set()),
    ("estimation/weighing.py", ("= 1.73", "= 1.8"), {"estimate_logs"}, set()),
    ("policies/scaling.py", ("** -0.5", "** -1"), ALL_JOBS, set()),
    ("blocks/vae.py", ("-4, 15", "-5, 15"), {"bcq"}, set()),
    ("datasets/ordering.py", ("2**31", "2**30"), set(), {"collect", "mix"}),
    ("estimation/dynamics.py", ("max=3", "max=4"), {"behave", "train", "estimate_logs"}, set()),
    ("reporting/page.html", ("<h1>", "<h1>Hello"), set(), {"report"}),
]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("checkout"))
    (project.path / "show.py").write_text(SHOW)
    project.before = json.loads(project.run("python show.py"))
    return project


@pytest.mark.parametrize(("name", "edit", "jobs", "stages"), EDITS)
def test_an_edit_to_offrl(checkout, name, edit, jobs, stages):
    source = (path := checkout.path / "offrl" / name).read_text()
    assert edit[0] in source
    path.write_text(source.replace(*edit))
    after = json.loads(checkout.run("python show.py"))
    path.write_text(source)
    changed = {
        kind: {k for k in now if now[k] != checkout.before[kind][k]} for kind, now in after.items()
    }
    assert changed == {"jobs": jobs, "stages": jobs | stages}


WORLD = """
import json, os, sys
import gymnasium as gym, h5py
sys.path.insert(0, os.path.join(os.path.dirname(__file__), "lib"))
import physics
from tests.envs import Forever

class World(Forever):
    def __init__(self, tables, log):
        super().__init__(json.load(open("settings.json")))
        self.log = log
        with h5py.File("weights.h5") as file:
            self.weights = file["w"][()]

    def reset(self, **options):
        open("days/day_1.csv").read(), open("maps/" + min(os.listdir("maps"))).read()
        open(self.log, "a").write("reset")
        return super().reset(**options)

    def step(self, action):
        import late
        return super().step(action)

gym.register("World-v0", World)
"""
READ = [
    "lib/physics.py",
    "lib/late.py",
    "settings.json",
    "weights.h5",
    "b.txt",
    "days/day_2.csv",
    "maps/z",
    "rare/x",
]


def test_an_edit_to_anything_that_a_users_environment_reads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.syspath_prepend(tmp_path)
    for name in (*READ, "a.txt", "days/day_1.csv", "maps/a", "steps.log", "unrelated.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("1\n")
    with h5py.File("weights.h5", "w") as file:
        file["w"] = 1
    (tmp_path / "probed_world.py").write_text(WORLD)
    env = {
        "env": "probed_world:World-v0",
        "env_kwargs": {"tables": ["a.txt", "b.txt"], "log": "steps.log"},
    }
    behavior = TINY["behaviors"]["expert"] | env | {"env_files": ["rare"]}
    YAML().dump(TINY | {"behaviors": {"expert": behavior}}, tmp_path / "params.yaml")

    def after_editing(name, text):
        with open(name, "a") as file:
            file.write(text)
        return Digests(load_params()).for_dvc()["datasets"]["imitation"]

    unaffected = {
        after_editing(name, "# more") for name in ("steps.log", "unrelated.csv", "lib/late.py")
    }
    affected = {after_editing(name, "\nX = 2" if name.endswith(".py") else " ") for name in READ}
    assert len(unaffected) == 1 and len(affected | unaffected) == len(READ) + 1
    with pytest.raises(UserError, match="does not name"):
        Digests(load_params()).job("evaluate", env=EnvSpec(id="unrelated:World-v0"))


def test_an_edit_to_a_file_that_a_mujoco_model_includes(tmp_path, monkeypatch):
    import gymnasium.envs.mujoco as envs

    monkeypatch.chdir(tmp_path)
    (part := tmp_path / "part.xml").write_text(open(envs.__path__[0] + "/assets/hopper.xml").read())  # noqa: SIM115
    (tmp_path / "robot.xml").write_text('<mujoco><include file="part.xml"/></mujoco>')
    YAML().dump(TINY, tmp_path / "params.yaml")
    env = EnvSpec(id="Hopper-v5", kwargs={"xml_file": "./robot.xml"})
    before = Digests(load_params()).job("behave", env=env)
    part.write_text(part.read_text().replace('gear="200.0"', 'gear="100.0"'))
    assert Digests(load_params()).job("behave", env=env).digest != before.digest
    assert before.files.keys() == {"robot.xml", "part.xml"}
