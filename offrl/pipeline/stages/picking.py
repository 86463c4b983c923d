"""The bodies of `estimate_logs`'s three kinds of job."""

from collections.abc import Iterator
from typing import Literal

from offrl.core.buffer import Buffer
from offrl.core.errors import error_context
from offrl.core.files import json_bytes
from offrl.estimation.settings import EstimateSettings
from offrl.evaluation import selection
from offrl.evaluation.judging import Candidate, Judge
from offrl.evaluation.selection import Score, finalists
from offrl.pipeline.config import results
from offrl.pipeline.jobs.job import Context, Progress
from offrl.policies.onnx_format import policy_from
from offrl.policies.snapshots import decode, encode

MODEL = "model.safetensors"
Files = dict[str, tuple[str, bytes]]  # each policy's suffix and content, by its name


class SelectPlan(EstimateSettings):
    by: Literal["logs", "simulator"]
    has_table: bool


def fit_model(plan: EstimateSettings, context: Context, buffer: Buffer) -> Iterator[Progress]:
    judge = Judge(buffer, plan)
    yield Progress(
        1, 1, {MODEL: b"" if judge.logs.shortfall() else encode(judge.estimators.model())}
    )


def screen(
    plan: EstimateSettings, context: Context, buffer: Buffer, model: bytes, policies: Files
) -> Iterator[Progress]:
    scores = selection.screen(
        Judge(buffer, plan, decode(model) if model else None), _loaded(policies)
    )
    yield Progress(1, 1, {results.SCORES: json_bytes(scores)})


def pick(
    plan: SelectPlan,
    context: Context,
    buffer: Buffer,
    scores: dict[str, Score],
    among: int,
    policies: Files,
    model: bytes = b"",
) -> Iterator[Progress]:
    judge, loaded = Judge(buffer, plan, decode(model) if model else None), _loaded(policies)
    found = judge.evidence(loaded, plan.has_table) if plan.by == "logs" or plan.has_table else {}
    if plan.by == "logs":
        picked = selection.pick_from_logs(judge, found, among)
    else:
        best = {name: loaded[name] for name in finalists(scores)[:1]}
        picked = selection.pick_in_simulator(judge, best, among)
    files, file = {results.SCORES: results.metadata_bytes({"scores": scores})}, None
    if picked["name"]:
        suffix, content = policies[picked["name"]]
        files[file := f"policy{suffix}"] = content
    files[results.PICK] = results.metadata_bytes(picked | judge.logs.units() | {"policy": file})
    if plan.has_table:
        files[results.ESTIMATION] = results.metadata_bytes(
            {"gamma": plan.gamma, **judge.logs.units()}
        )
        files[results.ESTIMATES] = judge.table(loaded, found).to_csv(lineterminator="\n").encode()
    yield Progress(1, 1, files)


def _loaded(policies: Files) -> dict[str, Candidate]:
    loaded: dict[str, Candidate] = {}
    for name, file in policies.items():
        with error_context(f"policies.{name}"):
            loaded[name] = policy_from(*file)
    return loaded
