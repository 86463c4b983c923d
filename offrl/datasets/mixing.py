"""Sources of one problem, one after the other."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from offrl.core.buffer import Array, Buffer, Header
from offrl.core.errors import UserError
from offrl.core.spaces import Feature, Space, Spec
from offrl.datasets.cells import label_key
from offrl.datasets.features import action_codes, action_labels, decode, encode_table, labelled
from offrl.datasets.selection import Source


class Mixed:
    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self.ends = np.concatenate([source.ends for source in sources])
        self.offsets = np.cumsum([0, *(len(source.ends) for source in sources)])
        firsts = [source[np.arange(1)] for source in sources]
        self.keeps_states = (
            len({None if f.sim_state is None else f.sim_state.shape[1] for f in firsts}) == 1
        )
        self.keeps_propensities = all(first.propensity is not None for first in firsts)
        self.header = Header(
            spec=_common_spec([source.header.spec for source in sources]),
            provenance={"mixed": [source.header.provenance for source in sources]},
            cut_rows=tuple(
                int(offset + row)
                for source, offset in zip(sources, self.offsets, strict=False)
                for row in source.header.cut_rows
            ),
        )

    def __getitem__(self, rows: Array) -> Buffer:
        groups = np.split(rows, np.searchsorted(rows, self.offsets[1:-1]))
        parts = [
            self._translated(source[group - offset])
            for source, group, offset in zip(self.sources, groups, self.offsets, strict=False)
            if len(group)
        ]
        return Buffer.concatenate(self.header, parts)

    def _translated(self, part: Buffer) -> Buffer:
        """Two logs of one problem may still differ in their categories, gaps and actions."""
        own, common = part.header.spec, self.header.spec
        if (
            common.observation.features
            and own.observation != common.observation
            and not own.observation.discrete
        ):
            seen = {
                name: encode_table(decode(part.columns[name], own.observation), common.observation)
                for name in ("observation", "next_observation")
            }
            part = replace(
                part, observation=seen["observation"], next_observation=seen["next_observation"]
            )
        if own.action.discrete and own.action != common.action:
            part = replace(
                part, action=action_codes(labelled(part.action, own.action), common.action)
            )
        return replace(
            part,
            sim_state=part.sim_state if self.keeps_states else None,
            propensity=part.propensity if self.keeps_propensities else None,
            dropped_reward=np.zeros_like(part.reward)
            if part.dropped_reward is None
            else part.dropped_reward,
        )


def _common_spec(specs: list[Spec]) -> Spec:
    first = specs[0]
    observation = _common_observation([spec.observation for spec in specs])
    action = _common_action([spec.action for spec in specs])
    alike = len({(repr(s.env), s.objective is None, s.allowed_by) for s in specs}) == 1
    if first.allowed_by and (observation, action) != (first.observation, first.action):
        alike = False
    if not (alike and observation and action):
        found = " and ".join(f"{s.env.id if s.env else 'no env'} ({s})" for s in specs)
        raise UserError(
            f"only data of one problem, with the same columns, can be mixed, and these are {found}"
        )
    return first.model_copy(update={"observation": observation, "action": action})


def _common_observation(spaces: list[Space]) -> Space | None:
    tables = [{label_key(feature.name): feature for feature in space.features} for space in spaces]
    kinds = [{key: (f.width, bool(f.categories)) for key, f in table.items()} for table in tables]
    if kinds[0] and all(kind == kinds[0] for kind in kinds) and not spaces[0].discrete:
        features = tuple(_common_feature([table[key] for table in tables]) for key in tables[0])
        return spaces[0].model_copy(
            update={"size": sum(f.size for f in features), "features": features}
        )
    is_plain = all(
        f.size == f.width and not f.categories for space in spaces for f in space.features
    )
    bare = {space.model_copy(update={"features": ()}) for space in spaces}
    return (
        (spaces[0] if len(set(spaces)) == 1 else bare.pop())
        if is_plain and len(bare) == 1
        else None
    )


def _common_feature(features: list[Feature]) -> Feature:
    categories = {label_key(c): c for feature in reversed(features) for c in feature.categories}
    with_gaps = next((feature for feature in features if feature.has_gaps), features[0])
    return with_gaps.model_copy(
        update={
            "categories": tuple(categories[k] for k in sorted(categories))
            if len({f.categories for f in features}) > 1
            else features[0].categories
        }
    )


def _common_action(spaces: list[Space]) -> Space | None:
    first, names = spaces[0], [[label_key(f.name) for f in space.features] for space in spaces]
    if len({s.discrete for s in spaces}) > 1 or any(
        n != names[0] and set(n) == set(names[0]) for n in names
    ):
        return None
    if first.discrete:
        labels = {tuple(map(label_key, x)): x for space in spaces for x in action_labels(space)}
        if len(labels) == first.size:
            return first
        update = {"size": len(labels), "start": 0, "labels": tuple(labels.values())}
        return first.model_copy(update=update) if len(set(map(len, labels))) == 1 else None
    if len({space.size for space in spaces}) > 1:
        return None
    # Without a simulator, each source's bounds are only the range of its own actions.
    low = tuple(np.min([space.low or () for space in spaces], axis=0).tolist())
    high = tuple(np.max([space.high or () for space in spaces], axis=0).tolist())
    return first.model_copy(update={"low": low, "high": high})
