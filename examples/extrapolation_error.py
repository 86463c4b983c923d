"""The BCQ paper's experiment, small enough for minutes: `python examples/extrapolation_error.py`.

It is one seed of what `dvc repro` does with the default params, and gives the same numbers.
"""

import pandas as pd

import offrl

SMALL = {"hidden": [64, 64]}
AGENTS = {"ddpg": SMALL, "bcq": SMALL | {"vae_hidden": [64, 64]}}


def main(steps: int = 20_000, updates: int = 15_000, snapshots: int = 10) -> pd.DataFrame:
    explorer = offrl.behave("ddpg", "Hopper-v5", steps, noise=0.5, snapshots=snapshots, **SMALL)
    expert = offrl.behave("ddpg", "Hopper-v5", steps, noise=0.1, snapshots=snapshots, **SMALL)
    datasets = {
        "final": explorer.experience,
        "concurrent": offrl.load_dataset(expert.experience, growing=True),
        "imitation": offrl.rollout(expert.best, steps),
    }
    tables = []
    for name, data in datasets.items():
        for algorithm, settings in AGENTS.items():
            policy = offrl.fit(algorithm, data, updates=updates, snapshots=snapshots, **settings)
            tables.append(offrl.evaluate(policy, data).assign(dataset=name))
    results = pd.concat(tables)
    last = results[results["update"] == updates]
    print(last[["dataset", "agent", "return", "value_estimate", "true_value"]].round())
    offrl.plot_curves(results, datasets).savefig("extrapolation_error.png")
    return results


if __name__ == "__main__":
    main()
