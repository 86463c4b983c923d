import argparse
from functools import partial

import torch

from benchmarks import estimation, evaluation, scaling, updates
from benchmarks.timing import Peer
from offrl.engine.kernels import choose_kernel

parser = argparse.ArgumentParser(description="Times offrl and d3rlpy in turn, on one core.")
parser.add_argument("--peer", required=True, help="the python of a venv with d3rlpy")
parser.add_argument("cases", nargs="*", help="all of them by default")
arguments = parser.parse_args()

torch.set_num_threads(1)
peer = Peer(arguments.peer)
cases = {
    **{name: partial(updates.compare, name, peer) for name in updates.CASES},
    "bcq-reused": partial(updates.compare_reused, peer),
    "prioritized": updates.compare_prioritized,
    "evaluation": partial(evaluation.compare_evaluation, peer),
    "workers": scaling.compare_workers,
    "loading": scaling.compare_loading,
    **({"cuda": updates.compare_cuda} if torch.cuda.device_count() else {}),
    "estimation": partial(estimation.compare_estimates, peer),
}
if unknown := set(arguments.cases) - set(cases):
    parser.error(f"unknown cases {sorted(unknown)}; choose from {', '.join(cases)}")

kernel = choose_kernel("auto", torch.device("cpu"))
print(f"{torch.cpu.get_capabilities().get('cpu_name')}; precision auto gives {kernel}\n")
print("| Case | Ours, a second | Theirs | Median ratio (range) | Target | |")
print("|---|--:|--:|--:|--:|---|")
for name in arguments.cases or cases:
    cases[name]()
