"""d3rlpy's side of each case. It runs in d3rlpy's own venv, and answers each line with a rate."""

import json
import sys
import time

import d3rlpy
import numpy as np
import torch
from d3rlpy import algos
from d3rlpy.models import VectorEncoderFactory


def configure(algorithm, config):
    """The same networks, batch and candidate counts as the given settings of ours."""
    net = VectorEncoderFactory(list(config.get("hidden", ())))
    batch = {"batch_size": config["batch_size"]}
    both = {"actor_encoder_factory": net, "critic_encoder_factory": net, **batch}
    scaler = d3rlpy.preprocessing.StandardObservationScaler()
    if algorithm == "bcq":
        vae = VectorEncoderFactory(list(config["vae_hidden"]))
        samples = config["acting_candidates"]  # d3rlpy has one count, for targets and acting
        return algos.BCQConfig(imitator_encoder_factory=vae, n_action_samples=samples, **both)
    if algorithm == "rebrac":
        normed = VectorEncoderFactory(list(config["hidden"]), use_layer_norm=True)
        return algos.ReBRACConfig(**both | {"critic_encoder_factory": normed})
    return {
        "ddpg": lambda: algos.DDPGConfig(n_critics=1, **both),
        "td3": lambda: algos.TD3Config(**both),
        "sac": lambda: algos.SACConfig(**both),
        "td3_bc": lambda: algos.TD3PlusBCConfig(observation_scaler=scaler, **both),
        "iql": lambda: algos.IQLConfig(value_encoder_factory=net, **both),
        # With a rate of zero it skips the Lagrange step, which ours does not have.
        "cql": lambda: algos.CQLConfig(
            n_action_samples=config["action_samples"], alpha_learning_rate=0, **both
        ),
        "cal_ql": lambda: algos.CalQLConfig(
            n_action_samples=config["action_samples"], alpha_learning_rate=0, **both
        ),
        "edac": lambda: algos.SACConfig(n_critics=config["critics"], **both),
        "discrete_cql": lambda: algos.DiscreteCQLConfig(encoder_factory=net, **batch),
        "bc": lambda: algos.BCConfig(encoder_factory=net, **batch),
        "dqn": lambda: algos.DQNConfig(encoder_factory=net, **batch),
        "discrete_bcq": lambda: algos.DiscreteBCQConfig(encoder_factory=net, **batch),
    }[algorithm]()


def fqe_value(data, dataset, seconds):
    """With its defaults. The policy's actions are looked up, so they cost it next to nothing."""
    chosen = dict(zip(map(bytes, data["observation"]), data["chosen"], strict=True))
    nothing = np.zeros_like(data["chosen"][0])
    policy = algos.DDPGConfig().create(device=False)
    policy.build_with_dataset(dataset)
    policy.impl.predict_best_action = lambda seen: torch.from_numpy(
        np.stack([chosen.get(bytes(row), nothing) for row in seen.numpy()])
    )
    fqe, began = d3rlpy.ope.FQE(policy, d3rlpy.ope.FQEConfig()), time.process_time()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    for _ in fqe.fitter(dataset, 10**8, 200, save_interval=10**9, **quiet):
        if time.process_time() - began > seconds:
            break
    starts = np.append(True, (data["terminated"] | data["truncated"])[:-1])
    return fqe.predict_value(data["observation"][starts], data["chosen"][starts]).mean()


def rounds(request):
    """Yields updates, or simulator steps, a second; or FQE's value."""
    data = np.load(request["data"])
    dataset = d3rlpy.dataset.MDPDataset(
        data["observation"], data["action"], data["reward"], data["terminated"], data["truncated"]
    )
    if "fqe_seconds" in request:
        yield fqe_value(data, dataset, request["fqe_seconds"])
    agent = configure(request["algorithm"], request["config"]).create(device=False)
    count = request["count"]
    if request["acting"] == "alone":
        agent.fit(
            dataset, 1, 1, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False
        )
        seen = data["observation"][:1]
        while True:
            began = time.perf_counter()
            for _ in range(count):
                agent.predict(seen)
            yield count / (time.perf_counter() - began)
    if request["acting"]:
        import gymnasium

        agent.build_with_dataset(dataset)
        env = gymnasium.make("Hopper-v5")
        observation, _ = env.reset(seed=0)
        while True:
            began = time.perf_counter()
            for _ in range(count):
                observation, _, failed, cut, _ = env.step(agent.predict(observation[None])[0])
                if failed or cut:
                    observation, _ = env.reset()
            yield count / (time.perf_counter() - began)
    epochs = agent.fitter(
        dataset,
        n_steps=count * 10_000,
        n_steps_per_epoch=count,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
        save_interval=10**9,
    )
    while True:
        began = time.perf_counter()
        next(epochs)
        yield count / (time.perf_counter() - began)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for line in sys.stdin:
        if request := json.loads(line):
            rates = rounds(request)
        print("rate", next(rates), flush=True)
