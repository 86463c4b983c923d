"""The BCQ paper's theory, as seeded properties of random MDPs."""

import numpy as np
import pytest
import torch

from offrl.core.buffer import Buffer, Header
from offrl.core.settings import Recipe
from offrl.core.spaces import EnvSpec, Space, Spec
from offrl.evaluation.finite_mdp import FiniteMDP, extrapolation_error
from offrl.evaluation.true_values import values_from_starts
from offrl.simulators.rollouts import SimulatorPool
from offrl.simulators.transition_table import transition_table
from offrl.training.online import OnlineTraining
from offrl.training.settings import BehaviorPlan
from tests.helpers import evaluated, finish, rollout, trained

STATES, ACTIONS, GAMMA = 5, 3, 0.7
SPEC = Spec(
    observation=Space(size=STATES, discrete=True), action=Space(size=ACTIONS, discrete=True)
)
START = np.eye(STATES)[0]
UNIFORM = np.full((STATES, ACTIONS), 1 / ACTIONS)


@pytest.fixture(params=range(4))
def rng(request):
    return np.random.default_rng(request.param)


def random_mdp(rng, deterministic=False):
    if deterministic:
        transitions = np.eye(STATES)[rng.integers(STATES, size=(STATES, ACTIONS))]
    else:
        transitions = rng.multinomial(4, [1 / STATES] * STATES, (STATES, ACTIONS)) / 4
    # Costs, so that an untried action's initial 0 is a temptation.
    return FiniteMDP(transitions, -rng.uniform(0.1, 1, (STATES, ACTIONS)))


def as_buffer(world, steps):
    states, actions, following = np.array(steps).T
    never = np.zeros(len(states), bool)
    rewards = world.rewards[states, actions].astype(np.float32)
    columns = (np.ascontiguousarray(column) for column in (states, actions, rewards, following))
    return Buffer(Header(spec=SPEC), *columns, never, never)


def sampled(world, rng, pairs):
    return as_buffer(
        world, [(s, a, rng.choice(STATES, p=world.transitions[s, a])) for s, a in pairs]
    )


def random_pairs(rng, count):
    return rng.integers([STATES, ACTIONS], size=(count, 2))


def coherent_buffer(world, rng):
    """Two of the three actions, in every state that they lead to from the start."""
    allowed = rng.permuted(np.tile([True, True, False], (STATES, 1)), axis=1)
    behavior = allowed / 2
    reached = world.occupancy(behavior, GAMMA, START) > 1e-12
    in_buffer = allowed & reached[:, None]
    return sampled(world, rng, np.argwhere(in_buffer)), in_buffer, behavior


def optimal(world, allowed=True):
    values = np.zeros((STATES, ACTIONS))
    for _ in range(200):
        best = np.where(allowed, values, -1e9).max(1)
        values = world.rewards + GAMMA * world.transitions @ np.where(best > -1e9, best, 0)
    return values


def learned(name, buffer, updates=500, **settings):
    policy = trained(name, buffer, updates, gamma=GAMMA, batch_size=256, **settings).policy
    states, actions = np.indices((STATES, ACTIONS)).reshape(2, -1)
    greedy = np.eye(ACTIONS)[policy.act(np.arange(STATES))]
    return policy.value(states, actions).reshape(STATES, ACTIONS), greedy


def test_theorem_1_q_learning_solves_the_buffers_mdp(rng):
    world = random_mdp(rng)
    buffer = sampled(world, rng, random_pairs(rng, 20))
    values, _ = learned("q_learning", buffer)
    np.testing.assert_allclose(values, optimal(FiniteMDP.from_buffer(buffer)), atol=0.03)
    assert np.abs(values - optimal(world)).max() > 0.2


def test_the_recursion_of_the_extrapolation_error(rng):
    world = random_mdp(rng)
    seen = FiniteMDP.from_buffer(sampled(world, rng, random_pairs(rng, 20)), initial_value=2.0)
    policy = rng.dirichlet(np.ones(ACTIONS), STATES)
    error = world.values(policy, GAMMA) - seen.values(policy, GAMMA)
    seen_value = (policy * seen.values(policy, GAMMA)).sum(1)
    direct = (
        world.rewards - seen.rewards + GAMMA * (world.transitions - seen.transitions) @ seen_value
    )
    inherited = GAMMA * world.transitions @ (policy * error).sum(1)
    np.testing.assert_allclose(error, direct + inherited, atol=1e-9)
    assert not np.allclose(error, direct)


def test_lemma_1_no_error_exactly_when_visited_pairs_have_the_true_frequencies(rng):
    world, chosen = random_mdp(rng), rng.integers(ACTIONS, size=STATES)
    policy = np.eye(ACTIONS)[chosen]
    exact = [
        (s, a, following)
        for s, a in enumerate(chosen)
        for following in np.repeat(range(STATES), (4 * world.transitions[s, a]).astype(int))
    ]
    unvisited = (0, (chosen[0] + 1) % ACTIONS, 0)
    skewed = (0, chosen[0], world.transitions[0, chosen[0]].argmin())
    for _ in range(5):
        world = FiniteMDP(world.transitions, rng.normal(size=(STATES, ACTIONS)))
        harmless, harmful = (
            extrapolation_error(
                world,
                FiniteMDP.from_buffer(as_buffer(world, [*exact, extra])),
                policy,
                GAMMA,
                START,
            )
            for extra in (unvisited, skewed)
        )
        assert harmless < 1e-5 < harmful


def test_theorem_2_no_error_exactly_when_the_policy_stays_in_the_buffer(rng):
    world = random_mdp(rng, deterministic=True)
    buffer, in_buffer, _ = coherent_buffer(world, rng)
    seen, outcomes = FiniteMDP.from_buffer(buffer), set()
    for chosen in np.ndindex(*[ACTIONS] * STATES):
        policy = np.eye(ACTIONS)[list(chosen)]
        visited = world.occupancy(policy, GAMMA, START) > 1e-12
        stays = in_buffer[np.arange(STATES), chosen][visited].all()
        assert (extrapolation_error(world, seen, policy, GAMMA, START) < 1e-5) == stays
        outcomes.add(stays)
    assert outcomes == {True, False}


def test_theorem_3_bcql_finds_the_optimum_when_it_samples_the_environment(rng):
    world = random_mdp(rng)
    pairs = random_pairs(rng, 60_000)
    below = rng.random((len(pairs), 1)) >= world.transitions[*pairs.T].cumsum(1)
    buffer = as_buffer(world, np.column_stack([pairs, below.sum(1)]))
    growing = Buffer(Header(spec=SPEC, grows_from=1), **buffer.columns)
    np.testing.assert_allclose(learned("bcql", growing)[0], optimal(world), atol=0.03)


def test_theorem_4_bcql_finds_the_best_policy_in_the_buffer(rng):
    world = random_mdp(rng, deterministic=True)
    buffer, in_buffer, behavior = coherent_buffer(world, rng)
    values, policy = learned("bcql", buffer)
    best = optimal(world, in_buffer)
    np.testing.assert_allclose(values[in_buffer], best[in_buffer], atol=1e-3)
    ours, theirs = ((p * world.values(p, GAMMA)).sum(1)[0] for p in (policy, behavior))
    assert ours == pytest.approx(best[0, in_buffer[0]].max(), abs=1e-3) and ours >= theirs
    assert np.abs(learned("q_learning", buffer)[0] - best)[in_buffer].max() > 0.1


def test_double_q_learning_reduces_the_bias_of_a_maximum():
    """One state whose every action pays ±1 evenly: all true values are 0."""
    actions, rewards = np.repeat(np.arange(ACTIONS), 2), np.float32([1, -1] * ACTIONS)
    zeros = np.zeros(6, int)
    buffer = Buffer(Header(spec=SPEC), zeros, actions, rewards, zeros, zeros > 0, zeros > 0)

    def mean_bias(name):
        runs = (
            trained(name, buffer, 300, seed=s, gamma=0.9, lr=0.2, lr_decay=0, batch_size=3)
            for s in range(8)
        )
        return torch.stack([run.policy.agent.q.values[0].mean() for run in runs]).mean().item()

    assert mean_bias("q_learning") > 1 > 0.5 > abs(mean_bias("double_q_learning"))


@pytest.mark.parametrize("env", ["FrozenLake-v1", "CliffWalking-v1", "Taxi-v4"])
def test_monte_carlo_values_agree_with_exact_ones(env):
    spec = EnvSpec(id=env)
    table, start = transition_table(spec)
    world, gamma = FiniteMDP.from_table(table), 0.95
    choices = np.zeros(len(start), int)
    for _ in range(30):  # policy iteration
        values = world.values(np.eye(world.rewards.shape[1])[choices], gamma)
        exact, choices = values[np.arange(len(start)), choices], values.round(9).argmax(1)
    starts, returns = values_from_starts(
        SimulatorPool(spec), choices.__getitem__, gamma, 1000, seed=0
    )
    errors = returns - exact[starts]
    assert (
        abs(errors.mean()) <= 3 * errors.std() / 1000**0.5 + 1e-9 < 0.2 * abs(exact[starts].mean())
    )


def test_q_learning_goes_wrong_on_an_incomplete_buffer_where_bcql_does_not():
    env = EnvSpec(id="CliffWalking-v1", kwargs={"max_episode_steps": 50})
    recipe = Recipe(algorithm="q_learning", config={})
    expert = finish(
        OnlineTraining(
            BehaviorPlan(recipe=recipe, env=env, steps=4000, snapshots=1, random_action_prob=0.1)
        )
    )
    buffer = rollout(env, 130, expert.policy.act)
    wrong, right = (
        evaluated(trained(n, buffer, 1500).policy, buffer)[0] for n in ("q_learning", "bcql")
    )
    assert right["return"] == buffer.episode_returns().mean() > -20
    assert right["extrapolation_error"] < 1e-4 and abs(right["value_bias"]) < 0.01
    assert (
        wrong["return"] <= -50 and wrong["extrapolation_error"] > 100 and wrong["value_bias"] > 50
    )
