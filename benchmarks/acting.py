"""A trained policy in use: on one observation, and on a file of a million."""

import contextlib
import io
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import torch

import offrl
from benchmarks.data import synthetic
from benchmarks.products import best_rate
from benchmarks.timing import Peer, in_turn, on_one_core, rates_of, show, show_seconds
from offrl.pipeline.cli.predict import predict


@on_one_core()
def compare_act(peer: Peer) -> None:
    buffer = synthetic(1000)
    for name in ("td3_bc", "bcq"):
        policy, seen = offrl.fit(name, buffer, updates=1), buffer.observation[0]
        ours = rates_of(1000, lambda act=policy.act, seen=seen: [act(seen) for _ in range(1000)])
        theirs = peer.rates(buffer, **policy.recipe.model_dump(), count=1000, acting="alone")
        next(ours), next(theirs)
        show(f"{name} acts on one observation", *in_turn(ours, theirs), "3×")


@on_one_core()
def compare_predict(rows: int = 1_000_000) -> None:
    policy, seen = offrl.fit("td3_bc", synthetic(1000), updates=1), synthetic(rows).observation
    table = pa.table({f"obs_{n}": column for n, column in enumerate(seen.T)})
    weights = sum(layer.weight.numel() for layer in policy.agent.actor.layers)
    products = rows * weights / best_rate(torch.float32)
    formats = {
        ".csv": (pyarrow.csv.read_csv, pyarrow.csv.write_csv),
        ".parquet": (pq.read_table, pq.write_table),
    }
    with tempfile.TemporaryDirectory() as folder:
        policy.save(file := Path(folder, "policy.safetensors"))
        for suffix, (read, write) in formats.items():
            source, out = (Path(folder, name + suffix) for name in ("in", "out"))
            write(table, source)
            began = time.perf_counter()
            with contextlib.redirect_stdout(io.StringIO()):
                predict(file, source, out)
            ours, began = time.perf_counter() - began, time.perf_counter()
            write(read(source), out)
            floor = time.perf_counter() - began + products
            case = f"predict {rows:,} rows of {suffix}, against reading, writing and products"
            show_seconds(case, 1 / ours, 1 / floor, [floor / ours], "0.5×")
