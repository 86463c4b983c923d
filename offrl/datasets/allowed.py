"""Which discrete actions were allowed in each row.

The columns that say so become part of the observation. So they reach every place that it does:
the next state's maximum, a deployed policy's input, and a learned model's predictions.
"""

import math
import re

import numpy as np

from offrl.core.buffer import Array
from offrl.core.errors import UserError, suggest
from offrl.core.spaces import Feature, Space, Spec
from offrl.datasets.cells import label_key
from offrl.datasets.features import action_labels, encode
from offrl.datasets.log import Log, windows
from offrl.datasets.options import ImportOptions


def with_allowed(spec: Spec, log: Log, rows: Array, options: ImportOptions) -> Spec:
    own = tuple(
        Feature(
            name=name,
            width=math.prod(log.arrays[name].shape[1:]),
            is_boolean=name not in log.labels,
            categories=tuple(log.labels.get(name, ())),
        )
        for name, _ in log.roles["allowed"]
    )
    places = _places(own, spec.action, options.columns.get("allowed"))
    space = spec.observation
    if space.discrete and (by_state := _by_state(log, rows, space, own, places)):
        del log.roles["allowed"]
        log.provenance["allowed_by_state"] = [feature.name for feature in own]
        return spec.model_copy(update={"allowed_by": by_state})
    features = space.features or tuple(
        Feature(name=name, width=math.prod(log.arrays[name].shape[1:]))
        for name, _ in log.roles["observation"]
    )
    features += tuple(feature for feature in own if feature.name not in {f.name for f in features})
    starts = dict(
        zip(
            [f.name for f in features],
            np.cumsum([0, *(f.size for f in features)]).tolist(),
            strict=False,
        )
    )
    moved = [starts[feature.name] + offset for feature in own for offset in range(feature.size)]
    allowed_by = tuple(
        None if found is None else tuple(moved[i] for i in found) for found in places
    )
    observation = Space(size=sum(feature.size for feature in features), features=features)
    return spec.model_copy(update={"observation": observation, "allowed_by": allowed_by})


def _places(own: tuple[Feature, ...], action: Space, given: object) -> list[list[int] | None]:
    """For each action, its places among these features' values."""
    labels = [" + ".join(map(str, label)) for label in action_labels(action)]
    if own[0].categories:  # cells such as "email; call"
        cells = [
            set(map(label_key, re.split(r"[,;|]", re.sub(r"[][(){}'\"]", "", c))))
            for c in own[0].categories
        ]
        return [[i for i, cell in enumerate(cells) if label_key(label) in cell] for label in labels]
    names = [feature.name for feature in own]
    if isinstance(given, dict):
        columns = list(dict.fromkeys(given.values()))
        found = {label_key(label): [columns.index(name)] for label, name in given.items()}
        for label in found.keys() - set(map(label_key, labels)):
            raise UserError(
                f"columns.allowed: the action '{label}' never occurs; {suggest(label, labels)}"
            )
        return [found.get(label_key(label)) for label in labels]
    width = sum(feature.width for feature in own)
    numbers = [
        label[0] for label in action_labels(action) if len(label) == 1 and type(label[0]) is int
    ]
    if len(own) == 1 and width > 1 and numbers and 0 <= min(numbers) <= max(numbers) < width:
        return [[int(number)] for number in numbers]
    # Each column's name ends or starts with its action, as in `may_email` or `email_ok`.
    owners = [
        max(
            (
                label
                for label in labels
                if re.search(rf"(^|[\W_]){re.escape(label)}$|^{re.escape(label)}[\W_]", name, re.I)
            ),
            key=len,
            default=None,
        )
        for name in names
    ]
    if None in owners or len(set(owners)) < width:
        raise UserError(
            "columns.allowed: cannot tell which action "
            f"'{names[owners.index(None) if None in owners else 0]}' is about; give a mapping "
            f"such as `allowed: {{{labels[-1]}: {names[-1]}}}`"
        )
    return [[owners.index(label)] if label in owners else None for label in labels]


def _by_state(
    log: Log, rows: Array, space: Space, own: tuple[Feature, ...], places: list[list[int] | None]
) -> tuple[tuple[int, ...], ...]:
    """Where a discrete state alone decides what is allowed, it stays discrete, as tables need."""
    times, visits = np.zeros((space.size, len(places))), np.zeros((space.size, 1))
    for window in windows(rows):
        values = encode(own, [log.column(feature.name, window) for feature in own])
        allowed = np.stack(
            [np.ones(len(window)) if p is None else values[:, p].sum(1) for p in places], 1
        )
        states = (
            np.nan_to_num(log.read("observation", window)[:, 0] - space.start)
            .astype(int)
            .clip(0, space.size - 1)
        )
        np.add.at(times, states, allowed)
        np.add.at(visits, states, 1)
    if not ((times == 0) | (times == visits)).all():
        return ()
    return tuple(tuple(np.flatnonzero(column).tolist()) for column in (times == visits).T)
