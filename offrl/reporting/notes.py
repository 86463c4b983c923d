"""What a reader must know about the main table. It goes wherever the table does."""

from collections.abc import Iterator
from typing import NamedTuple

from offrl.core.settings import POLICY_VALUE
from offrl.reporting.numbers import Table
from offrl.reporting.study import Study
from offrl.reporting.verdicts import MEANINGS, RUN

_COLUMNS = {
    "Return": "The sum of an episode's rewards in the simulator, without exploration noise. "
    "Returns are not discounted and values are, so the two are on different scales.",
    "Behavior": "The return of the policy that made the data: the snapshot that was rolled out or, "
    "for a replay, the mean over the second half of its snapshots.",
    "Logged": "The mean sum of rewards of the dataset's own episodes.",
    "D4RL score": "From random (0) to expert (100). Its references were set on older versions of "
    "these environments.",
    "Best snapshot": "The highest return among a run's snapshots, averaged over the runs. It is "
    "picked with the simulator's help, so it is not an offline result.",
    "FQE value": "An estimate, from the data alone, of the discounted value at the logged start "
    "states, with the agent's own γ.",
    "Action distance": "How far the policy's actions are from the logged ones, in half action "
    "ranges; for discrete actions, the share that differ.",
    "Estimate": "What the agent's own critic expects: the discounted return after a sample of the "
    "data's state-action pairs.",
    "True value": "The discounted return that the policy really gets after the state-action pairs "
    "whose value its critic estimated.",
    "Bias": "The estimate less the true value.",
}
_TREND = (
    "How far the estimate would move if training went on for as long again, at its rate over the "
    "last third; ± one standard error. It has settled if that is within 20% of the true value."
)


class Note(NamedTuple):
    term: str
    text: str


def table_notes(study: Study, tables: list[Table]) -> list[Note]:
    columns = {column for table in tables for column in table[0]}
    verdicts = {row["Verdict"].partition(" (")[0] for table in tables for row in table}
    return [
        Note("Intervals", _intervals(study)),
        *(Note(column, text) for column, text in _COLUMNS.items() if column in columns),
        *[Note("Trend", _TREND)] * any("trend" in v.figures for v in study.verdicts.values()),
        *_caveats(study),
        *(Note(word, meaning) for word, meaning in MEANINGS.items() if word in verdicts),
    ]


def headline(study: Study) -> str:
    seeds = f"{study.seeds} training seed{'s' * (study.seeds > 1)}"
    return f"The last snapshot of each run, averaged over {seeds}."


def _intervals(study: Study) -> str:
    over_seeds = (
        "± is a 95% Student interval over training seeds on one fixed dataset, so it says nothing "
        "of the luck in collecting that dataset."
        if study.seeds > 1
        else "One seed on one dataset gives none."
    )
    if groups := [column for column, names in study.columns.items() if len(names) > 1]:
        return (
            f"{over_seeds} For {', '.join(groups)}, ± is a 95% Student interval over replicate "
            "datasets, each averaged over its training seeds."
        )
    return over_seeds


def _caveats(study: Study) -> Iterator[Note]:
    checked = study.results[study.results["diverged_at"].isna()].dropna(subset="value_bias")
    if (checked.groupby(RUN).size() == 1).any():
        yield Note("One snapshot", "It cannot show whether an estimate is still moving.")
    for sweep in study.sweeps:
        which = "picked" if sweep.picked else "leading"
        yield Note(
            f"{sweep.agent} on {sweep.dataset}", f"Its sweep's {which} variant, {sweep.leader}."
        )
    from_starts = study.runs.loc[study.runs["true_value_from"] == "start states", "dataset"]
    if len(from_starts):
        yield Note(
            ", ".join(from_starts.unique()),
            "The simulator is not restored to the buffer's rows, or did not repeat them, so values "
            "are compared at fresh start states.",
        )
    for agent, aim in study.runs[["agent", "estimates"]].dropna().drop_duplicates().to_numpy():
        if aim != POLICY_VALUE:
            yield Note(agent, f"Its critic estimates {aim}, so some bias is intended.")
