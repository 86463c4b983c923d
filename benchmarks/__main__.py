import argparse
from functools import partial

import torch

from benchmarks import (
    acting,
    commands,
    estimation,
    evaluation,
    products,
    scaling,
    selection,
    updates,
)
from benchmarks.known_policies import DATA
from benchmarks.timing import Peer
from offrl.engine.kernels import choose_kernel

parser = argparse.ArgumentParser(description="Times offrl and d3rlpy in turn.")
parser.add_argument("--peer", required=True, help="the python of a venv with d3rlpy")
parser.add_argument("cases", nargs="*", help="all of them by default")
arguments = parser.parse_args()

torch.set_num_threads(1)
peer = Peer(arguments.peer)
cases = {
    **{name: partial(updates.compare, name, peer) for name in updates.CASES},
    "others": updates.time_the_rest,
    "bcq-reused": partial(updates.compare_reused, peer),
    "prioritized": updates.compare_prioritized,
    "float32": products.compare_float32,
    "estimators": products.compare_estimators,
    "evaluation": partial(evaluation.compare_evaluation, peer),
    "act": partial(acting.compare_act, peer),
    "predict": acting.compare_predict,
    "workers": scaling.compare_workers,
    "threads": scaling.compare_threads,
    "loading": scaling.compare_loading,
    **({"cuda": updates.compare_cuda} if torch.cuda.device_count() else {}),
    "edits": commands.compare_edits,
    "default-run": commands.compare_default_run,
    "sweep": commands.time_sweep,
    "false-picks": selection.count_false_picks,
}
if (DATA / "estimation").exists():
    cases |= {
        "estimation": partial(estimation.compare_estimates, peer),
        "picks": selection.compare_picks,
    }
else:
    print(f"`estimation` and `picks` are left out: {DATA} lacks their logs; set OFFRL_TEST_DATA")
if unknown := set(arguments.cases) - set(cases):
    parser.error(f"unknown cases {sorted(unknown)}; choose from {', '.join(cases)}")

kernel = choose_kernel("auto", torch.device("cpu"))
print(f"{torch.cpu.get_capabilities().get('cpu_name')}; precision auto gives {kernel}\n")
print("| Case | Ours | Theirs | How many times as fast (range) | Target | |")
print("|---|--:|--:|--:|--:|---|")
for name in arguments.cases or cases:
    cases[name]()
