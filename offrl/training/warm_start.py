"""Beginning an agent at another's weights, which mean something only in that one's terms."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from offrl.algorithms.registry import find_algorithm, resolve
from offrl.blocks.learning import Target
from offrl.core.buffer import Buffer
from offrl.core.errors import UserError, error_context
from offrl.core.settings import Recipe
from offrl.core.spaces import Spec
from offrl.datasets.features import action_codes, decode, encode_table, labelled
from offrl.policies.policy import Policy

# The settings that decide what the weights are, and what their inputs and outputs mean.
_FIXED = (
    *("hidden", "vae_hidden", "latent_size", "bins", "critics", "acting_candidates"),
    *("normalize_observations", "normalize_rewards", "return_range"),
)


def recipe_from(
    algorithm: str,
    settings: Mapping[str, Any],
    source: Recipe | None,
    where: str = "",
    other_keys: Iterable[str] = (),
) -> Recipe:
    """What is not given is as in the source: all settings if it has the same algorithm."""
    known, theirs = find_algorithm(algorithm).Config.model_fields, source.config if source else {}
    fixed = {key: theirs[key] for key in _FIXED if key in known and key in theirs}
    inherited = theirs if source and source.algorithm == algorithm else fixed
    recipe = resolve(algorithm, {**inherited, **settings}, where, other_keys)
    for key, value in fixed.items():
        if recipe.config[key] != value:
            place = ".".join(filter(None, [where, key]))
            raise UserError(f"{place}: is {recipe.config[key]}, but `start_from` has {value}")
    return recipe


def check_spaces(spec: Spec, source: Spec) -> None:
    """Tables need the same columns. Their categories and ranges may differ."""
    ours, theirs = ({f.name for f in s.observation.features} for s in (spec, source))
    by_name = bool(ours and theirs)
    if by_name and ours != theirs:
        raise UserError(
            f"start_from: it and this data do not share the columns {sorted(ours ^ theirs)}"
        )
    seen, done = (spec.observation, source.observation), (spec.action, source.action)
    if seen[0].discrete != seen[1].discrete or (
        str(seen[0]) != str(seen[1]) and (seen[0].discrete or not by_name)
    ):
        raise UserError(f"start_from: its observations are {seen[1]}, and these are {seen[0]}")
    by_label = all(space.discrete for space in done) and any(space.labels for space in done)
    if str(done[0]) != str(done[1]) and not by_label:
        raise UserError(f"start_from: its actions are {done[1]}, and these are {done[0]}")
    bounds = [(space.low, space.high) for space in done]
    if spec.env and bounds[0] != bounds[1]:
        raise UserError(f"start_from: its actions span {bounds[1]}, and these span {bounds[0]}")


def in_terms_of(source: Spec, buffer: Buffer) -> Buffer:
    """The same rows, with the source's columns, categories, action codes and bounds."""
    check_spaces(spec := buffer.header.spec, source)
    columns: dict[str, Any] = {}
    with error_context("start_from"):
        if spec.observation.features and source.observation.features not in (
            (),
            spec.observation.features,
        ):
            for name in ("observation", "next_observation"):
                table = decode(buffer.columns[name], spec.observation)
                encoded = encode_table(table, source.observation)
                columns[name] = np.asarray(encoded, buffer.observation.dtype)
        if spec.action.labels != source.action.labels:
            columns["action"] = action_codes(labelled(buffer.action, spec.action), source.action)
    spec = source.model_copy(update={"env": spec.env, "objective": spec.objective})
    return replace(buffer, header=buffer.header.model_copy(update={"spec": spec}), **columns)


def take_weights(policy: Policy, source: Policy) -> None:
    """And its scaling. Targets start equal to their networks, and the optimisers afresh."""
    ours, theirs = policy.kept(), source.kept()
    for name, tensor in ours.items():
        if name not in theirs or theirs[name].shape != tensor.shape:
            raise UserError(
                f"start_from: {source.recipe.algorithm} has no `{name.split('.')[1]}` "
                f"like {policy.recipe.algorithm}'s"
            )
        tensor.copy_(theirs[name])
    for module in policy.modules():
        if isinstance(module, Target):
            module.follow(1.0)
