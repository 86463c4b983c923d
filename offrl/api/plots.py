"""The report's figures, from the library's results."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from offrl.api.arguments import refusal
from offrl.api.data import Data, as_buffer
from offrl.api.selecting import CANDIDATE_COLUMNS, Selection
from offrl.core.buffer import Buffer
from offrl.core.errors import UserError
from offrl.reporting.curves import paper_figure
from offrl.reporting.figures import dataset_figure, pairs_figure
from offrl.reporting.picks import units_of
from offrl.reporting.study import MAIN_METRICS, DatasetProfile, Study
from offrl.reporting.sweeps import sweep_figure
from offrl.reporting.verdicts import RUN


def plot_curves(results: pd.DataFrame, data: Buffer | Mapping[str, Buffer]) -> Figure:
    """Returns, estimates and true values over training, from the rows of `evaluate`.

    For several datasets, give them by name, and give `results` a column `dataset`.
    """
    return paper_figure(_study("results", results, data))


def plot_pairs(pairs: pd.DataFrame, data: Buffer) -> Figure:
    """Each estimate against its true value, from the rows of `value_pairs`."""
    study = _study("pairs", pairs, data)
    if not (figure := pairs_figure(study, next(iter(study.columns)))):
        raise UserError("pairs: no agent in it has a critic")
    return figure


def plot_sweep(selection: Selection) -> Figure:
    """Each run's result against each setting that differs, from what `select` returns."""
    if not isinstance(selection, Selection):
        raise refusal("selection", "what `select` returns", selection)
    table = selection.candidates
    if not (settings := [name for name in table if name not in CANDIDATE_COLUMNS]):
        raise UserError("selection: its policies differ in no setting")
    return sweep_figure(table[table.index == table["run"]], settings, units_of(selection.details))


def plot_dataset(data: Data) -> Figure:
    """The episodes' returns, and the actions that the data covers."""
    return dataset_figure(DatasetProfile.of(as_buffer(data), ""))


def _study(name: str, rows: pd.DataFrame, data: Buffer | Mapping[str, Buffer]) -> Study:
    if not (isinstance(rows, pd.DataFrame) and {"agent", "seed", "update"} <= set(rows)):
        raise refusal(name, "what `evaluate` or `value_pairs` returns", rows)
    names = list(rows["dataset"].unique()) if "dataset" in rows else [""]
    datasets = data if isinstance(data, Mapping) else {names[0]: data}
    if set(names) - set(datasets):
        raise UserError(f"data: should have the datasets in {name}'s column `dataset`: {names}")
    missing = {"dataset": "", "diverged_at": None, **dict.fromkeys(MAIN_METRICS, float("nan"))}
    rows = rows.assign(**{key: value for key, value in missing.items() if key not in rows})
    rows = rows.fillna({"seed": 0, "update": 0}).infer_objects()
    profiles = {key: DatasetProfile.of(as_buffer(datasets[key]), key) for key in names}
    return Study(rows, rows, rows[RUN].drop_duplicates(), profiles)
