import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from offrl.core.files import write_atomically
from offrl.pipeline.config import layout, results
from offrl.pipeline.config.graph import Graph
from offrl.pipeline.config.layout import Run
from offrl.pipeline.config.params import Params
from offrl.pipeline.jobs.local import in_parallel
from offrl.pipeline.stages.profiles import profile_of
from offrl.reporting.decisions import Decision
from offrl.reporting.fine_tunes import FineTune
from offrl.reporting.page import report_files
from offrl.reporting.picks import units_of
from offrl.reporting.study import MAIN_METRICS, Study
from offrl.reporting.styles import agent_styles
from offrl.reporting.sweeps import Sweep
from offrl.reporting.units import Units
from offrl.reporting.verdicts import RUN, verdict
from offrl.training.sweeps import as_text


def run(params: Params) -> None:
    study = load_study(params)
    params.check_groups({name: profile.summary["env"] for name, profile in study.datasets.items()})
    datasets = {name: {**d.summary, "column": d.column} for name, d in study.datasets.items()}
    colours = {agent: style.color for agent, style in agent_styles(study.agents).items()}
    about = {"datasets": datasets, "colours": colours, "verdicts": _verdicts(study)}
    files = report_files(study, in_parallel) | {"datasets.json": results.metadata_bytes(about)}
    for name, data in files.items():
        write_atomically(layout.REPORTS / name, data)


def _verdicts(study: Study) -> dict[str, Any]:
    """By dataset, agent and variant, for MLflow's tags."""
    assert study.all_results is not None
    rows = study.all_results.reindex(columns=[*{*study.all_results, "variant"}]).fillna(
        {"variant": ""}
    )
    aims, found = study.runs.groupby(["dataset", "agent"])["estimates"].first(), dict[str, Any]()
    for (dataset, agent, variant), own in rows.groupby(["dataset", "agent", "variant"]):
        word = verdict(own, aims[dataset, agent]).word
        found.setdefault(dataset, {}).setdefault(agent, {})[variant] = word
    return found


def load_study(params: Params) -> Study:
    runs, curves, pairs = zip(*map(_run, params.runs()), strict=True)
    table = pd.DataFrame([row for curve in curves for row in curve])
    first = [*RUN, "update", *MAIN_METRICS]
    table = table.reindex(columns=[*first, *sorted(set(table) - set(first))])
    table = table.astype({"update": int, "diverged_at": "Int64"})
    folders = {name: layout.ESTIMATES / name for name in params.datasets}
    picks = {
        n: results.read_metadata(f / results.SELECTION) for n, f in folders.items() if f.exists()
    }
    sweeps = [
        _sweep(params, *cell, table, picks) for cell, v in params.variants.items() if "" not in v
    ]
    shown = {(sweep.dataset, sweep.agent): sweep.leader for sweep in sweeps}

    def leading(rows: pd.DataFrame) -> pd.DataFrame:
        if "variant" not in rows:
            return rows
        leaders = [shown.get(cell) for cell in zip(rows["dataset"], rows["agent"], strict=True)]
        return rows[rows["variant"].isna() | (rows["variant"] == leaders)].drop(columns="variant")

    return Study(
        results=leading(table),
        pairs=leading(pd.DataFrame([row for rows in pairs for row in rows])),
        runs=leading(pd.DataFrame(runs)),
        datasets={name: profile_of(params, name) for name in params.datasets},
        decisions={n: _decision(n) for n, f in folders.items() if (f / results.ESTIMATES).exists()},
        picks=picks,
        sweeps=sweeps,
        fine_tunes=dict(_fine_tunes(params)),
        all_results=table,
    )


def _sweep(
    params: Params, dataset: str, agent: str, table: pd.DataFrame, picks: dict[str, Any]
) -> Sweep:
    pick, scores = picks.get(dataset, {}), {}
    if pick.get("by") == "logs":
        scores = results.read_metadata(layout.ESTIMATES / dataset / results.SCORES)["scores"]
    own = table[(table["dataset"] == dataset) & (table["agent"] == agent)]
    last = own.groupby(["variant", "seed"]).tail(1).set_index(["variant", "seed"]).to_dict("index")
    rows = [
        {key: as_text(value) for key, value in params.variant(run).swept.items()}
        | {"variant": run.variant, "true_return": last[run.variant, run.seed]["return"]}
        | {"diverged": pd.notna(last[run.variant, run.seed]["diverged_at"])}
        | scores.get(run.name, {})
        for run in params.runs(dataset, agent)
    ]
    settings = list(params.variants[dataset, agent][rows[0]["variant"]].swept)
    picked = pick["variant"] if pick.get("agent") == agent else None
    return Sweep(
        dataset, agent, settings, pd.DataFrame(rows), picked, units_of(pick) if pick else Units()
    )


def _fine_tunes(params: Params) -> Iterator[tuple[str, FineTune]]:
    graph = Graph(params)
    for name in params.behaviors:
        if start := graph.start(name):
            online = results.read_table(layout.BEHAVIOR_EVALUATIONS / name / results.CURVE)
            offline = []
            if isinstance(run := start.made_by, Run):
                end = (
                    int(start.path.stem)
                    if start.path.suffix and start.path.stem.isdigit()
                    else math.inf
                )
                curve = results.read_table(run.evaluated / results.CURVE)
                offline = [row for row in curve if row["update"] <= end]
            yield name, FineTune(start.path.as_posix(), graph.replay(name), offline, online)


def _decision(dataset: str) -> Decision:
    folder = layout.ESTIMATES / dataset
    as_written = {"keep_default_na": False, "na_values": "", "dtype": {"policy": str}}
    table = pd.read_csv(folder / results.ESTIMATES, float_precision="round_trip", **as_written)
    table = table.set_index("policy").fillna({"verdict": ""})
    return Decision(table, **results.read_metadata(folder / results.ESTIMATION))


def _run(run: Run) -> tuple[Any, Any, Any]:
    """Its own row, its curve's, and its last snapshot's pairs."""
    training = results.read_metadata(run.evaluated / results.RUN)
    evaluation = results.read_metadata(run.evaluated / results.EVALUATION)
    diverged_at = results.diverged_at(training, evaluation)
    key = {"dataset": run.dataset, "agent": run.agent, "seed": run.seed, "diverged_at": diverged_at}
    key |= {"variant": run.variant} if run.variant else {}
    curve = results.read_table(run.evaluated / results.CURVE)
    if diverged_at is not None:
        curve.append({"update": diverged_at})
    pairs = results.read_table(run.evaluated / results.PAIRS, only_update=curve[-1]["update"])
    about = {"estimates": training["estimates"], "true_value_from": evaluation["true_value_from"]}
    about["updates"] = training["settings"]["updates"]
    return key | about, [key | row for row in curve], [key | row for row in pairs]
