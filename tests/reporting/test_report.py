import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from offrl.core.settings import POLICY_VALUE
from offrl.datasets.summary import action_coverage, summarise
from offrl.reporting import tables
from offrl.reporting.aggregates import aggregates
from offrl.reporting.answers import answers
from offrl.reporting.curves import paper_figure
from offrl.reporting.decisions import Decision
from offrl.reporting.page import report_files
from offrl.reporting.statistics import (
    Estimate,
    differ,
    interquartile_mean,
    mean_interval,
    probability_of_improvement,
)
from offrl.reporting.study import DatasetProfile, Study
from offrl.reporting.styles import agent_styles
from offrl.reporting.verdicts import verdict
from tests.helpers import UNEVEN, random_buffer


def test_the_interval_of_a_mean():
    assert mean_interval(np.array([1.0, 2, 3])) == approx((2, 2 - 2.4841, 2 + 2.4841), abs=1e-4)
    assert np.isnan(mean_interval(np.array([1.0])).low)


def test_the_interquartile_mean():
    tasks = list(np.random.default_rng(0).lognormal(size=(3, 7)))
    estimate = interquartile_mean(tasks)
    assert estimate.value == approx(stats.trim_mean(np.ravel(tasks), 0.25))
    assert estimate.low < estimate.value < estimate.high
    # Stratified: runs are redrawn within a task, so tasks that differ add no width.
    assert interquartile_mean([np.zeros(4), np.full(4, 10.0)]) == (5, 5, 5)


def test_bootstrap_intervals_cover_the_truth():
    rng, offsets = np.random.default_rng(0), np.array([[-1.0], [0], [1]])
    estimates = [interquartile_mean(list(offsets + rng.normal(size=(3, 20)))) for _ in range(150)]
    assert 0.88 <= np.mean([e.low < 0 < e.high for e in estimates]) <= 0.99


def test_the_probability_of_improvement():
    first, second = np.random.default_rng(0).integers(6, size=(2, 3, 8)).astype(float)
    wins = [stats.mannwhitneyu(a, b).statistic / 64 for a, b in zip(first, second, strict=True)]
    assert probability_of_improvement(list(first), list(second)).value == approx(np.mean(wins))
    assert probability_of_improvement(list(first + 9), list(second)) == (1, 1, 1)


def cell(estimates, earlier=None, truth=100.0, error=1.0, diverged_at=None):
    """Each run's last estimate, and the one before it."""
    rows = [
        {"seed": seed, "update": update, "value_estimate": value, "value_bias": value - truth}
        for seed, last in enumerate(estimates)
        for update, value in ((50, last if earlier is None else earlier), (100, last))
    ]
    same = {"true_value": truth, "value_bias_se": error, "diverged_at": diverged_at}
    return pd.DataFrame(rows).assign(dataset="d", agent="a", **same)


@pytest.mark.parametrize(
    ("word", "results", "aim"),
    [
        ("calibrated", cell([90, 100, 120]), POLICY_VALUE),
        ("calibrated", cell([0], truth=0.0, error=0.0), POLICY_VALUE),
        ("overestimates", cell([384, 22_253, 2408]), POLICY_VALUE),
        ("overestimates", cell([200, 210]), "a lower bound"),
        ("overestimates", cell([0, 0], truth=-100.0), POLICY_VALUE),
        ("underestimates", cell([50, 55, 60]), POLICY_VALUE),
        ("still rising", cell([50, 55, 60], earlier=30), POLICY_VALUE),
        ("still rising", cell([90, 90], earlier=70), POLICY_VALUE),
        ("still rising", cell([50, 55, 60], earlier=30), "a lower bound"),
        ("overshooting", cell([105, 110], earlier=90), POLICY_VALUE),
        ("calibrated", cell([100, 100], earlier=95), POLICY_VALUE),
        ("overestimates", cell([200, 200], earlier=70), POLICY_VALUE),
        ("still falling", cell([110, 110], earlier=130), POLICY_VALUE),
        ("still falling", cell([-50, -55], earlier=-30, truth=-100.0), POLICY_VALUE),
        ("conservative by design", cell([50, 55, 60]), "a lower bound"),
        ("diverged", cell([100], diverged_at=70), POLICY_VALUE),
        ("erratic", cell([-36, -2654, 65_007], truth=3.0), POLICY_VALUE),
        ("erratic", cell([-900, 1100]), POLICY_VALUE),
        ("too noisy to say", cell([20, 100, 180]), POLICY_VALUE),
        ("too noisy to say", cell([100], error=30.0), POLICY_VALUE),
        ("too noisy to say", cell([60, 400]), POLICY_VALUE),
        ("no critic", cell([np.nan]), None),
        ("no simulator", cell([1.0], truth=np.nan), POLICY_VALUE),
    ],
)
def test_verdicts(word, results, aim):
    assert verdict(results, aim).word == word


@pytest.mark.parametrize(("scatter", "word"), [(0, "calibrated"), (15, "too noisy to say")])
def test_an_estimate_that_jumps_about_has_not_settled(scatter, word):
    values = 100 + scatter * (-1) ** np.arange(10)
    rows = cell([100] * 5).assign(seed=0, update=range(1, 11), value_estimate=values)
    assert verdict(rows.assign(value_bias=values - 100), POLICY_VALUE).word == word


@pytest.mark.parametrize(
    ("spread", "words"), [(1, "more than the noise"), (900, "within the noise")]
)
def test_the_opening_sentence(spread, words):
    study = study_of({"d": "d"}, {"bcq": 100.0, "ddpg": 900.0})
    rows = study.results
    rows["return"] += 500 * (rows["agent"] == "bcq") + spread * (2 * rows["seed"] - 1)
    (answer,) = answers(study).values()
    assert answer.startswith("bcq did best, with a return of 1,500") and words in answer
    assert "Its critic can be believed (100 for a true 100" in answer


def test_welchs_test():
    for first, second in np.random.default_rng(0).normal([[0], [2]], [[1], [2]], (100, 2, 4)):
        expected = stats.ttest_ind(first, second[:3], equal_var=False).pvalue < 0.05
        assert differ(first, second[:3]) == expected


def test_a_replicate_with_a_shorter_run_counts_in_the_verdict():
    short = cell([900, 900]).assign(dataset="short", update=lambda table: table["update"] // 2)
    assert verdict(pd.concat([cell([110, 110]), short]), POLICY_VALUE).word == "overestimates"


def test_an_agent_keeps_its_look_whatever_else_is_in_the_report():
    assert agent_styles(["iql"])["iql"] == agent_styles(["mine", "bc", "iql", "cql"])["iql"]
    assert agent_styles(["mine"])["mine"] == agent_styles(["ddpg", "mine", "bcq"])["mine"]
    names = ["bcq", "ddpg", *(f"agent-{number}" for number in range(28))]
    assert (
        agent_styles(names) == agent_styles(names[::-1])
        and len(set(agent_styles(names).values())) == 30
    )
    assert len({look.color for look in agent_styles(names[:10]).values()}) == 10


def study_of(columns, estimates, provenance=None):
    """`columns` gives each dataset's column, and `estimates` each agent's value estimate."""
    buffer = random_buffer(UNEVEN, provenance=provenance or {})
    summary = summarise(buffer) | {"env": "Hopper-v5", "md5": "0"}
    results = pd.concat(
        cell([estimate] * 2).assign(
            dataset=dataset, agent=agent, **{"return": 1000.0 * (index + 1)}
        )
        for index, dataset in enumerate(columns)
        for agent, estimate in estimates.items()
    )
    runs = results[["dataset", "agent", "seed", "diverged_at"]].drop_duplicates()
    facts = buffer.episode_returns(), action_coverage(buffer)
    return Study(
        results,
        results.assign(action_distance=0.1),
        runs.assign(estimates=POLICY_VALUE, true_value_from="buffer states"),
        {name: DatasetProfile(summary, column, *facts) for name, column in columns.items()},
    )


def test_a_verdict_on_one_snapshot_says_what_it_cannot_see():
    study = study_of({"d": "d"}, {"bcq": 100.0})
    assert b"One snapshot" not in report_files(study)["table.md"]
    assert b"One snapshot" in report_files(replace(study, results=study.last))["table.md"]


def test_replicates_are_pooled_and_scored():
    [[row]] = tables.main_tables(study_of({"a": "both", "b": "both"}, {"bcq": 100.0}))
    assert (row["Dataset"], row["Return"], row["D4RL score"]) == ("both", "1,500 ± 6,353", "46.7")


@pytest.mark.parametrize(
    ("value", "half", "text"),
    [(37.7, 0.002, "37.7 ± 0.0"), (-0.3, 572, "0 ± 572"), (1.234, np.nan, "1.23")],
)
def test_an_interval_has_its_values_decimals(value, half, text):
    assert tables.with_interval(Estimate(value, value - half, value + half)) == text


def test_a_diverged_run_counts_as_the_worst_across_datasets_and_not_at_all_in_its_row():
    study = study_of({"a": "a", "b": "b"}, {"steady": 100.0, "wild": 100.0})
    for table in (study.results, study.runs):
        table["diverged_at"] = np.where(
            (table["agent"] == "wild") & (table["seed"] == 0), 70, np.nan
        )
    study.results.loc[study.results["diverged_at"].notna(), "return"] = 9999.0
    row = tables.main_tables(study)[0][-1]
    assert (row["Return"], row["Best snapshot"], row["Verdict"]) == (
        "2,000",
        "2,000",
        "diverged (1 of 2)",
    )
    # On a, all four runs tie at the worst return. On b, steady wins twice and ties twice.
    beats = aggregates(study).beats
    assert beats["steady", "wild"].value == 1 - beats["wild", "steady"].value == (0.5 + 0.75) / 2


def test_a_large_grid_opens_with_a_matrix_and_data_without_a_simulator_has_its_own_table():
    study = study_of({"a": "a", "b": "b"}, {f"agent{n}": np.nan for n in range(9)})
    study.datasets["b"] = replace(
        study.datasets["b"], summary=study.datasets["b"].summary | {"env": None}
    )
    blind = study.results["dataset"] == "b"
    study.results.loc[blind, ["return", "true_value"]] = np.nan
    study.results["fqe_value"] = np.where(blind, 7.0, np.nan)
    simulated, logged = tables.main_tables(study)
    assert "FQE value" not in simulated[0] and "Return" not in logged[0]
    page = report_files(study)["index.html"].decode()
    matrix = page[page.index("Return and verdict") : page.index("Cell by cell")]
    assert matrix.count("1,000 ± 0") == 9 and "7.00" not in matrix


def test_the_true_value_stays_readable_beside_an_estimate_10_000_times_too_large():
    figure = paper_figure(study_of({"a": "a"}, {"ddpg": 1e6, "bcq": 100.0}))
    figure.savefig(io.BytesIO())
    axes = figure.axes[1]
    heights = (axes.transScale + axes.transLimits).transform([(0, 0), (0, 100), (0, 1e6)])[:, 1]
    assert heights[1] - heights[0] > 0.25 and heights[2] <= 1


@pytest.mark.parametrize("growing", [True, False])
def test_on_a_growing_buffer_a_shorter_run_is_drawn_where_it_saw_the_same_rows(growing):
    study = study_of({"a": "a"}, {"long": 100.0, "short": 100.0, "failed": 100.0})
    study.datasets["a"].summary.update(growing=growing, rows=5000)
    end = study.results["update"].max()
    study.results["update"] *= np.where(study.results["agent"] == "long", 10, 1)
    study.results["diverged_at"] = np.where(study.results["agent"] == "failed", end, np.nan)
    study.runs["updates"] = end * study.runs["agent"].map({"long": 10, "short": 1, "failed": 2})
    above, below = paper_figure(study).axes
    ends = [line.get_xdata()[-1] for line in above.lines[:3]]
    assert ends == ([5000, 5000, 2500] if growing else [10 * end, end, end])
    assert below.lines[-1].get_xdata() == [ends[2]]
    assert below.get_xlabel() == ("rows in the buffer" if growing else "updates")


def test_users_text_stays_text_and_the_page_needs_no_other_file():
    study = study_of(
        {"a_b": "a_b", "c": "c"}, {"x_y": 1.0}, {"source": "<script>alert(1)</script>"}
    )
    study.runs["estimates"] = "<b>\n\\input{secret}"
    files = report_files(study)
    page = files["index.html"].decode()
    assert "<script" not in page and "&lt;script&gt;" in page and "too few seeds" in page
    assert page.count("src=") == page.count('src="data:') == 8
    assert page.count("href=") == page.count('href="#dataset-')
    assert rb"a\_\allowbreak{}b" in files["table.tex"] and rb"x\_y" in files["table.md"]
    assert "<b>\n" not in page and rb"\<b\>" in files["table.md"]
    assert all(line[:1] == b"%" for line in files["table.tex"].splitlines() if b"secret" in line)
    for name in ("index.html", "table.md"):
        assert b"it is not an offline result" in files[name]
    assert files["figure.pdf"].startswith(b"%PDF")


def test_without_a_simulator_the_decision_leads_and_a_cost_is_a_cost():
    study = study_of({"a": "a"}, {"ddpg": 1.0})
    study.datasets["a"].summary["env"] = None
    study.results["fqe_value"] = 7.0
    columns = [
        f"{name}{end}" for name in ("return", "value", "gain") for end in ("", "_low", "_high")
    ]
    rows = {
        "<b>new": [-0.25, -0.27, -0.23, -25, -27, -23, 0.05, 0.02, 0.08, "better", "Why.", 1],
        "logged": [-0.3, -0.31, -0.29, -30, -31, -29, *[np.nan] * 3, "", "It made the log.", 2],
    }
    table = pd.DataFrame.from_dict(rows, "index", columns=[*columns, "verdict", "reason", "rank"])
    study.decisions["a"] = Decision(table, 0.99, is_cost=True, is_unbroken=True)
    files = report_files(study)
    page, summary = files["index.html"].decode(), files["summary.txt"].decode()
    assert summary.startswith(
        "a: Pick <b>new, for a saving in cost per step of 0.0500 [0.0200, 0.0800]."
    )
    assert "0.250 [0.230, 0.270]" in summary and "FQE" not in summary and "Logged" not in summary
    assert page.index("Pick &lt;b&gt;new") < page.index("Cell by cell") and "<b>new" not in page
