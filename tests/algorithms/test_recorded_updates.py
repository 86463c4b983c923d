"""The updates are the authors' own, to 1e-5, on every float32 path."""

from pathlib import Path

import numpy as np
import pytest
import torch

from offrl.blocks.networks import use_kernel
from offrl.core.agent import Batch
from offrl.engine import kernels
from tests.helpers import CONTINUOUS, DEVICES, DISCRETE, ScriptedNoise, make_agent, replaying

TOLERANCE = 1e-5
NETWORKS = {
    "ddpg": {
        "actor": "actor",
        "critic": "critic",
        "actor_target": "actor_target.network",
        "critic_target": "critic_target.network",
    },
    "bcq": {
        "perturbation": "perturbation",
        "perturbation_target": "perturbation_target.network",
        "critic1": "critics.first",
        "critic2": "critics.second",
        "critic1_target": "critics_target.network.first",
        "critic2_target": "critics_target.network.second",
        "encoder": "vae.encoder",
        "decoder": "vae.decoder",
    },
    "discrete_bcq": {"q": "q", "q_target": "q_target.network", "imitator": "imitator"},
}
SETTINGS = {"ddpg": {}, "bcq": {"vae_hidden": (14, 14)}, "discrete_bcq": {"lr": 1e-3}}


def weights(record, name, moment):
    found = {}
    for key in record:
        when, *rest = key.split("/")
        if when == moment and rest[0] in NETWORKS[name]:
            found[f"{NETWORKS[name][rest[0]]}.layers.{rest[1]}.{rest[2]}"] = record[key]
    for kind in ("weight", "bias") if name == "bcq" else ():
        heads = [record[f"{moment}/encoder_{head}/0/{kind}"] for head in ("mean", "log_std")]
        found[f"vae.encoder.layers.2.{kind}"] = np.concatenate(heads)
    for key in [key for key in found if ".first." in key]:
        twins = [found.pop(key), found.pop(key.replace(".first.", ".second."))]
        found[key.replace(".first.", ".")] = np.stack(twins)
    return {key: torch.tensor(value) for key, value in found.items()}


def largest_error(name, captured=False, kernel="float32", device="cpu", **changes):
    record = np.load(Path(__file__).parents[1] / "recorded_updates" / f"{name}.npz")
    spec = DISCRETE if name == "discrete_bcq" else CONTINUOUS
    agent = make_agent(name, spec, hidden=(12, 10), **SETTINGS[name], **changes).to(device)
    unloaded = agent.load_state_dict(weights(record, name, "before"), strict=False)
    assert not unloaded.unexpected_keys
    assert all("adam" in key or "latents" in key for key in unloaded.missing_keys)
    use_kernel(agent, kernel)

    fed = {
        key: torch.tensor(record[key], device=device)
        for key in record
        if key[:5] in ("batch", "noise")
    }
    fed["batch/terminated"] = fed["batch/terminated"].float()
    inputs = {key: values[0].clone() for key, values in fed.items()}
    batch = Batch(**{key[6:]: value for key, value in inputs.items() if key.startswith("batch")})
    draws = [f"noise/{draw}" for draw in ("posterior", "target_latent", "policy_latent")]
    noise = ScriptedNoise(*(inputs[draw] for draw in draws if draw in inputs))
    losses = [key[9:] for key in record if key.startswith("expected") and key.endswith("loss")]

    def step():
        value = agent.value(batch.observation, batch.action).detach()
        update = agent.update(batch, noise)
        found = torch.stack([update.losses[loss].detach() for loss in losses])
        return torch.cat([found, value - update.td_error])

    step = replaying(step, agent, device) if captured else step
    errors = []
    for number in range(10):
        for key, values in fed.items():
            inputs[key].copy_(values[number])
        expected = [record[f"expected/{key}"][number] for key in (*losses, "td_target")]
        errors.append(np.abs(step().cpu().numpy() - np.hstack(expected)).max())
    state = agent.state_dict()
    errors += [(state[k].cpu() - w).abs().max() for k, w in weights(record, name, "after").items()]
    return max(errors)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("device", DEVICES)
def test_matches_the_authors(name, captured, device, caplog):
    assert largest_error(name, captured, device=device) < TOLERANCE
    assert "eagerly" not in caplog.text


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here")
@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("large", [0, kernels.LARGE])
def test_matches_through_onednn_and_openblas(name, captured, large, monkeypatch):
    monkeypatch.setattr(kernels, "LARGE", large)
    assert largest_error(name, captured, "float32-onednn") < TOLERANCE


def test_bfloat16_is_really_used_and_stays_close(monkeypatch):
    monkeypatch.setattr(kernels, "WIDE", 0)
    assert TOLERANCE < largest_error("bcq", True, "bfloat16") < 0.02


@pytest.mark.parametrize("change", [{"lmbda": 1.0}, {"kl_weight": 1.0}, {"phi": 0.06}])
def test_control_other_settings_miss(change):
    assert largest_error("bcq", **change) > TOLERANCE


def largest_error_by_our_names(name, kernel="float32", **settings):
    record = np.load(Path(__file__).parents[1] / "recorded_updates" / f"{name}.npz")

    def under(folder, number=...):
        keys = [key for key in record if key.startswith(folder)]
        return {key.partition("/")[2]: torch.tensor(record[key][number]).float() for key in keys}

    agent, errors = make_agent(name, CONTINUOUS, **SETTINGS_BY_OUR_NAMES[name] | settings), []
    unloaded = agent.load_state_dict(under("before"), strict=False)
    assert all("adam" in key or "range" in key for key in unloaded.missing_keys)
    use_kernel(agent, kernel)
    for number in range(10):
        batch, noise = (
            Batch(**under("batch", number)),
            ScriptedNoise(*under("noise", number).values()),
        )
        losses, td_error = agent.update(batch, noise)
        if agent.delay and (number + 1) % agent.delay == 0:
            agent.delayed_update(batch, noise)
        if agent.period and (number + 1) % agent.period == 0:
            agent.periodic_update()
        found = losses | {"priority": td_error.clamp(min=1) ** 0.4}
        errors += [
            (found[key] - x).abs().max().item() for key, x in under("expected", number).items()
        ]
    state = agent.state_dict()
    return max(0, *errors, *((state[key] - x).abs().max() for key, x in under("after").items()))


SETTINGS_BY_OUR_NAMES = {
    "td7": {"hidden": (12, 12), "lr": 1e-3, "target_period": 4},
    "edac": {"hidden": (12, 12, 12), "critics": 3, "actor_lr": 1e-3, "critic_lr": 1e-3},
}


@pytest.mark.parametrize("kernel", ["float32", "float32-onednn"])
@pytest.mark.parametrize(
    ("name", "control"), [("td7", {"cloning_weight": 0.2}), ("edac", {"eta": 1.5})]
)
def test_td7_and_edac_match_the_reference_code(name, control, kernel):
    assert largest_error_by_our_names(name, kernel) < TOLERANCE
    assert largest_error_by_our_names(name, kernel, **control) > 10 * TOLERANCE
