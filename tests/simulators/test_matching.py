"""A true value comes only from a simulator, or a table, that matches the data."""

from dataclasses import replace

import pytest

import offrl
from offrl.core.spaces import EnvSpec
from offrl.simulators.transition_table import transition_table
from tests.helpers import rollout


def source_of_truth(data, algorithm="bc"):
    policy = offrl.fit(algorithm, data, updates=1, hidden=[4], gamma=0.5)
    return offrl.evaluate(policy, data, episodes=1, value_pairs=300)["true_value_from"][0]


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize(
    ("made_by", "read_as", "source"),
    [
        ("Hopper-v5", "Hopper-v5", "buffer states"),
        ("Hopper-v4", "Hopper-v5", "start states"),
        ("Walker2d-v4", "Walker2d-v5", "start states"),
        ("Ant-v5", "Ant-v5", "start states"),
    ],
)
def test_rows_that_cannot_be_restored_are_found_when_they_are_loaded(
    made_by, read_as, source, caplog
):
    real, size = rollout(made_by, 200), {"H": 12, "W": 18, "A": 29}[made_by[0]]
    log = real.columns | {"sim_state": real.sim_state[:, 1 : 1 + size]}  # qpos and qvel
    data = offrl.load_dataset(log, env=read_as)
    assert ("from start states: the simulator does not match" in caplog.text) == (
        source == "start states"
    )
    assert source_of_truth(data) == source


def test_a_row_that_the_first_check_missed_does_not_fail_the_evaluation():
    data = rollout("Pendulum-v1", 100)
    data.sim_state[50] += 1
    assert source_of_truth(data) == "start states"


def test_a_table_that_leaves_out_a_rule_gives_no_exact_values():
    assert transition_table(EnvSpec(id="Taxi-v4", kwargs={"is_rainy": True}))
    assert not transition_table(EnvSpec(id="Taxi-v4", kwargs={"fickle_passenger": True}))
    assert not transition_table(EnvSpec(id="tests.envs:DoubledCliff-v0"))


def test_a_random_map_is_the_same_one_everywhere():
    data = rollout(EnvSpec(id="FrozenLake-v1", kwargs={"map_name": None}), 500)
    assert source_of_truth(data) == "transition table"
    other = data.header.spec.model_copy(update={"env": EnvSpec(id="FrozenLake8x8-v1")})
    assert (
        source_of_truth(replace(data, header=data.header.model_copy(update={"spec": other})))
        == "start states"
    )
