import math
import statistics
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from offrl.core.files import file_digest, write_atomically
from offrl.datasets.parquet import read_buffer
from offrl.pipeline.config import layout, results
from offrl.pipeline.config.graph import Graph
from offrl.pipeline.config.layout import Run
from offrl.pipeline.config.params import Params, RolloutDataset
from offrl.pipeline.jobs.local import in_parallel
from offrl.reporting.decisions import Decision
from offrl.reporting.fine_tunes import FineTune
from offrl.reporting.page import report_files
from offrl.reporting.picks import units_of
from offrl.reporting.study import MAIN_METRICS, DatasetProfile, Study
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
        datasets={name: _dataset(params, name) for name in params.datasets},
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
    return key | about, [key | row for row in curve], [key | row for row in pairs]


def _dataset(params: Params, name: str) -> DatasetProfile:
    entry, buffer = params.dataset(name), read_buffer(layout.buffer(name))
    level = curve = None
    if (behavior := params.behavior_of(name)) in params.behaviors:
        folder = layout.BEHAVIOR_EVALUATIONS / str(behavior)
        returns = {
            row["update"]: row["return"] for row in results.read_table(folder / results.CURVE)
        }
        if entry.kind == "rollout":
            level = returns.get(buffer.header.provenance["snapshot"])
        elif returns := {u: r for u, r in returns.items() if u <= (entry.rows or u)}:
            level = statistics.fmean(list(returns.values())[len(returns) // 2 :])
            curve = {u / max(returns): r for u, r in returns.items()}
    profile = DatasetProfile.of(buffer, params.column_of(name), level, curve)
    profile.summary["md5"] = file_digest(layout.buffer(name))
    return replace(profile, origin=_origin(params, name))


def _origin(params: Params, name: str) -> str:
    entry, behavior = params.dataset(name), params.behavior_of(name)
    maker, own = f"the policy in {entry.source}", params.behaviors.get(behavior or "")
    if own:
        maker = f"the behavior {behavior} ({own['algorithm']})"
    if isinstance(entry, RolloutDataset):
        player = f"the best snapshot of {maker}" if own else maker
        text = f"{entry.steps:,} steps played by {player}, {_exploration(dict(entry))}."
    elif own and entry.kind == "replay":
        learning = f"{own['steps']:,.0f} steps of learning online"
        text = f"All that {maker} experienced in {learning}, {_exploration(own)}."
    else:
        text = f"Read from {entry.source}."
    if entry.fraction:
        text += f" Only {entry.fraction:.0%} of its episodes are kept."
    if entry.rows:
        text += f" Only the first {entry.rows:,} rows are kept."
    return (
        text + " An agent sees it grow while it trains, in the order of its rows." * entry.growing
    )


def _exploration(entry: dict[str, Any]) -> str:
    noise, chance = entry.get("noise", 0), entry.get("random_action_prob", 0)
    parts = [f"Gaussian noise {noise:g}"] * bool(noise)
    parts += [f"a random action in {chance:.0%} of steps"] * bool(chance)
    return f"with {' and '.join(parts) or 'no added noise'}"
