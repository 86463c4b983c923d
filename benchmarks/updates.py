"""Updates a second, in a training job's own loop: sampling, losses, messages and checkpoints."""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.data import synthetic
from benchmarks.timing import Peer, Rates, in_turn, on_one_core, show
from offrl.algorithms.registry import resolve
from offrl.core.buffer import Buffer
from offrl.core.settings import Recipe
from offrl.pipeline.config.params import Compute
from offrl.pipeline.jobs.folder import JobFolder
from offrl.pipeline.jobs.job import Context, execute
from offrl.pipeline.stages.train import work
from offrl.training.settings import TrainPlan

SMALL = {"hidden": [64, 64]}
SMALL_BCQ = {**SMALL, "vae_hidden": [64, 64]}
REUSED_RUN, VAE_FIT = 200_000, 15_000


class Case(NamedTuple):
    algorithm: str
    target: str
    settings: dict[str, Any] = {}
    shape: dict[str, Any] = {}
    rounds: int = 5


CASES = {
    "bcq": Case("bcq", "5×", rounds=3),
    "ddpg": Case("ddpg", "6×"),
    "ddpg-64": Case("ddpg", "6×", SMALL),
    "bcq-64": Case("bcq", "5×", SMALL_BCQ),
    "td3_bc": Case("td3_bc", "5.5×"),
    "iql": Case("iql", "5.5×"),
    "td3_bc-64": Case("td3_bc", "", SMALL),
    "iql-64": Case("iql", "", SMALL),
    "cql": Case("cql", "3×", rounds=3),
    "cal_ql": Case("cal_ql", "2×", rounds=3),
    "sac-n": Case("edac", "2×", {"eta": 0}, rounds=1),
    "discrete_cql": Case("discrete_cql", "2×", shape={"discrete": True}),
    "rebrac": Case("rebrac", "3×", rounds=3),
    "td3": Case("td3", "3×"),
    "sac": Case("sac", "3×"),
    "bc": Case("bc", "3×"),
    "dqn": Case("dqn", "3×", shape={"discrete": True}),
    "discrete_bcq": Case("discrete_bcq", "3×", shape={"discrete": True}),
    # Shapes that nothing was tuned on.
    "ddpg-humanoid": Case(
        "ddpg", "", {"hidden": [256, 256], "batch_size": 256}, {"observations": 348, "actions": 17}
    ),
    "bcq-door": Case(
        "bcq",
        "",
        {"hidden": [128, 128], "vae_hidden": [128, 128], "batch_size": 32},
        {"observations": 39, "actions": 28},
    ),
    "td3_bc-2000-features": Case(
        "td3_bc", "", shape={"rows": 20_000, "observations": 2000}, rounds=3
    ),
    "td3_bc-10M-rows": Case("td3_bc", "", shape={"rows": 10_000_000}, rounds=3),
    "iql-tiny": Case(
        "iql", "", {"hidden": [32, 32, 32], "batch_size": 16}, {"observations": 3, "actions": 1}
    ),
}


def our_rates(recipe: Recipe, buffer: Buffer, device: str = "cpu", threads: int = 1) -> Rates:
    plan = TrainPlan(recipe=recipe, seed=0, updates=10**8, threads=threads)
    with tempfile.TemporaryDirectory() as root:
        folder, done = JobFolder(Path(root), "benchmark"), 0
        folder.resume()
        began = time.perf_counter()
        for message in execute(
            work, plan, {"buffer": buffer}, Context(device), Compute().checkpoint_seconds
        ):
            if message.error:
                raise RuntimeError(message.error)
            folder.record(message)
            if message.done > done:
                yield (message.done - done) / (time.perf_counter() - began)
            done, began = message.done, time.perf_counter()


def _peer_rates(peer: Peer, recipe: Recipe, buffer: Buffer, our_rate: float) -> Rates:
    count = max(20, 2 * round(our_rate / 8))
    rates = peer.rates(buffer, **recipe.model_dump(), count=count, acting=False)
    next(rates)
    return rates


@on_one_core()
def compare(name: str, peer: Peer) -> None:
    case = CASES[name]
    recipe, buffer = (
        resolve(case.algorithm, case.settings),
        synthetic(**{"rows": 100_000} | case.shape),
    )
    ours = our_rates(recipe, buffer)
    first = next(ours)
    rate, theirs, ratios = in_turn(ours, _peer_rates(peer, recipe, buffer, first), case.rounds)
    show(
        name, rate, theirs, ratios, case.target, f"warm-up {max(0, 100 / first - 100 / rate):.2f} s"
    )


@on_one_core()
def time_the_rest() -> None:
    """Those that d3rlpy lacks. A model's fit is left out, and its rollouts are not."""
    for name in ("td7", "edac", "mopo", "mobile", "discrete_iql"):
        settings = {"model_updates": 1} if name in ("mopo", "mobile") else {}
        buffer = synthetic(100_000, discrete=name.startswith("discrete"))
        rates = our_rates(resolve(name, settings), buffer)
        next(rates)
        count = 10 if settings else 2
        rate = statistics.harmonic_mean([next(rates) for _ in range(count)])
        print(f"| {name} | {rate:,.1f}/s | | | | |", flush=True)


@on_one_core()
def compare_reused(peer: Peer) -> None:
    """The VAE's fit is timed on its first 300 updates; decoding all rows' candidates, in full."""
    buffer = synthetic(100_000)
    recipe = resolve("bcq", {"reuse_generative_model": True, "vae_updates": 300})
    ours = our_rates(recipe, buffer)
    fitting = [next(ours) for _ in range(3)][-1]
    with_decoding = 100 / next(ours)
    theirs = _peer_rates(peer, resolve("bcq", {}), buffer, 0)
    rate = next(ours)
    preparing = VAE_FIT / fitting + with_decoding - 100 / rate
    spread = (REUSED_RUN / (REUSED_RUN / later + preparing) for later in ours)
    show(
        "bcq-reused",
        *in_turn(spread, theirs, 3),
        "8×",
        f"{preparing:.0f} s of fitting and decoding",
    )


@on_one_core()
def compare_prioritized() -> None:
    for algorithm, shape in (("td3_bc", {}), ("ddpg", {}), ("dqn", {"discrete": True})):
        buffer, settings = synthetic(1_000_000, **shape), {"hidden": [256, 256]}
        on, off = (
            our_rates(resolve(algorithm, settings | {"prioritized": p}), buffer)
            for p in (True, False)
        )
        next(on), next(off)
        show(
            f"prioritized {algorithm}, against uniform",
            *in_turn(on, off),
            "0.87×",
            "256-256, 1M rows",
        )


def compare_cuda() -> None:
    from unittest import mock

    for name in ("bcq", "ddpg", "ddpg-64", "td3_bc"):
        recipe, buffer = resolve(CASES[name].algorithm, CASES[name].settings), synthetic(100_000)
        graphed, eager = (our_rates(recipe, buffer, device="cuda") for _ in range(2))
        next(graphed)
        with mock.patch("offrl.training.learner.replayed", lambda step, *_: step):
            next(eager)
        show(f"{name}, CUDA graph against eager", *in_turn(graphed, eager), "4×")
