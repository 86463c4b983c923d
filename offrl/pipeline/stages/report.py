from collections.abc import Iterator
from typing import Any

import pandas as pd

from offrl.core.files import file_digest, write_atomically
from offrl.datasets.parquet import read_buffer
from offrl.pipeline.config import layout, results
from offrl.pipeline.config.params import Params
from offrl.reporting.decisions import Decision
from offrl.reporting.page import report_files
from offrl.reporting.study import MAIN_METRICS, RUN, DatasetProfile, Study


def run(params: Params) -> None:
    study = load_study(params)
    params.check_groups({name: profile.summary["env"] for name, profile in study.datasets.items()})
    datasets = {name: {**d.summary, "column": d.column} for name, d in study.datasets.items()}
    files = report_files(study) | {"datasets.json": results.metadata_bytes({"datasets": datasets})}
    for name, data in files.items():
        write_atomically(layout.REPORTS / name, data)


def load_study(params: Params) -> Study:
    runs, curves, pairs = zip(*_runs(params), strict=True)
    table = pd.DataFrame([row for curve in curves for row in curve])
    first = [*RUN, "update", *MAIN_METRICS]
    table = table.reindex(columns=[*first, *sorted(set(table) - set(first))])
    return Study(
        results=table.astype({"update": int, "diverged_at": "Int64"}),
        pairs=pd.DataFrame([row for rows in pairs for row in rows]),
        runs=pd.DataFrame(runs),
        datasets={name: _dataset(params, name) for name in params.datasets},
        decisions={n: _decision(n) for n in params.datasets if (layout.ESTIMATES / n).exists()},
    )


def _decision(dataset: str) -> Decision:
    folder = layout.ESTIMATES / dataset
    as_written = {"keep_default_na": False, "na_values": "", "dtype": {"policy": str}}
    table = pd.read_csv(folder / results.ESTIMATES, float_precision="round_trip", **as_written)
    table = table.set_index("policy").fillna({"verdict": ""})
    return Decision(table, **results.read_metadata(folder / results.ESTIMATION))


def _runs(params: Params) -> Iterator[tuple[Any, Any, Any]]:
    for dataset, agent in params.cells():
        for seed in params.seeds:
            folder = layout.evaluation(dataset, agent, seed)
            training = results.read_metadata(folder / results.RUN)
            evaluation = results.read_metadata(folder / results.EVALUATION)
            diverged_at = results.diverged_at(training, evaluation)
            key = {"dataset": dataset, "agent": agent, "seed": seed, "diverged_at": diverged_at}
            curve = results.read_table(folder / results.CURVE)
            if diverged_at is not None:
                curve.append({"update": diverged_at})
            pairs = results.read_table(folder / results.PAIRS)
            about = {
                "estimates": training["estimates"],
                "true_value_from": evaluation["true_value_from"],
            }
            yield (
                key | about,
                [key | row for row in curve],
                [key | row for row in pairs if row["update"] == curve[-1]["update"]],
            )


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
            level = returns[max(returns)]
            curve = {u / max(returns): r for u, r in returns.items()}
    profile = DatasetProfile.of(buffer, params.column_of(name), level, curve)
    profile.summary["md5"] = file_digest(layout.buffer(name))
    return profile
