"""Which of a file's columns is the observation, the action, and so on."""

import fnmatch
import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from offrl.core.errors import UserError, refuse_all, suggest
from offrl.datasets.log import Part

_OBSERVATION = ("observation", "obs", "state", "statefeature")
# Compared without letter case, punctuation or a plural s.
_SPELLINGS = {
    "observation": _OBSERVATION,
    "next_observation": tuple(
        form.format(word) for word in _OBSERVATION for form in ("next{}", "new{}", "{}next")
    ),
    "final_observation": ("finalobservation", "finalobs", "terminalobservation"),
    "action": ("action", "act"),
    "reward": ("reward", "rew", "nextreward"),
    "cost": ("cost",),
    "propensity": ("propensity", "propensityscore", "pscore", "actionprob", "actionprobability"),
    "allowed": ("allowed", "allowedaction", "actionmask", "possibleactionsmask"),
    "terminated": ("terminated", "terminal", "termination", "isterminal", "terminateds"),
    "truncated": ("truncated", "timeout", "truncation", "timelimittruncated"),
    "done": ("done", "isdone", "islast", "episodeterminal", "episodeend", "nextdone", "donesfloat"),
    "not_done": ("notdone", "notterminal"),
    "episode": (
        "episode",
        "episodeid",
        "episodeindex",
        "epsid",
        "trajectory",
        "trajectoryid",
        "trajid",
        "mdpid",
    ),
    "episode_start": ("episodestart", "isfirst"),
    "stream": ("envid", "envindex", "envidx"),
    "step": ("sequencenumber", "frameindex", "stepindex", "stepid", "step", "timestep"),
    "time": ("timestamp", "datetime", "time", "date"),
    "sim_state": ("simstate",),
    "dropped_reward": ("droppedreward",),
}
ROLES = tuple(_SPELLINGS)
OBSERVATIONS = ("observation", "next_observation", "final_observation")
VECTORS = (*OBSERVATIONS, "action", "allowed", "sim_state")
# Of several candidates for these, the earliest spelling wins. Other roles must be unambiguous.
_RANKED = ("step", "time")
# A guess at the first role gives way to any of the others.
_YIELDS = {"cost": ("reward",), "reward": ("cost",), "time": ("step",), "step": ("time",)}
_ROLE_OF = {
    word + s: role for role, words in _SPELLINGS.items() for word in words for s in ("", "s")
}
_NUMBERED = re.compile(r"(.*?)[\W_]*(\d+)[\])]?")

Overrides = Mapping[str, str | list[str] | dict[Any, str] | None]


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


@functools.cache
def _split(name: str) -> list[tuple[str, int | None, str]]:
    """The ways to read a name as (stem, number, key): `obs`, `obs_3` or `obs/velocity`."""
    name = name.strip()
    ways: list[tuple[str, int | None, str]] = [(plain(name), None, "")]
    if (numbered := _NUMBERED.fullmatch(name)) and not numbered[0].endswith(f"/{numbered[2]}"):
        ways.append((plain(numbered[1]), int(numbered[2]), ""))
    stem, *keys = re.split(r"[/.]", name)
    return [*ways, (plain(stem), None, "/".join(keys))] if keys else ways


def find_roles(names: Iterable[str], overrides: Overrides) -> dict[str, list[Part]]:
    """Whatever can be found; `require_roles` also insists on what is needed."""
    names = list(names)
    roles = {role: parts for role, wanted in overrides.items() if (parts := _named(names, wanted))}
    taken = {name for parts in roles.values() for name, _ in parts}
    free, named = [name for name in names if name not in taken], set(roles)
    stems: dict[str, dict[str, None]] = {}
    for name in free:
        for way, (stem, _, _) in enumerate(_split(name)):
            role = _ROLE_OF.get(stem)
            if role and role not in overrides and (way == 0 or role in VECTORS):
                stems.setdefault(role, {})[stem] = None
                break
    free = [name for name in free if not re.match(r"observation\.images?\b", name)]  # LeRobot's
    for role in (role for role in ROLES if role in stems):
        found = list(stems[role])
        if role in _RANKED:
            found = [min(found, key=list(_ROLE_OF).index)]
        groups = [_with_stem(free, stem, role in VECTORS) for stem in found]
        if len(groups) > 1:
            both = " and ".join(f"'{group[0][0]}'" for group in groups)
            raise UserError(
                f"both {both} could be the {role}; choose with `columns: {{{role}: …}}`"
            )
        if groups[0] and roles.keys().isdisjoint(_YIELDS.get(role, ())):
            roles[role] = groups[0]
    if "time" in roles.keys() - named and {"date", "time"} <= set(map(plain, free)):
        roles["time"] = _named(free, ["date", "time"])
    if {"eps_id", "t"} <= set(free) and {"step", "time"}.isdisjoint([*roles, *overrides]):
        roles["step"] = [("t", "")]  # RLlib's
    if "sim_state" not in (*roles, *overrides) and {"infos/qpos", "infos/qvel"} <= set(names):
        roles["sim_state"] = [("infos/qpos", ""), ("infos/qvel", "")]
    return roles


def require_roles(names: Iterable[str], overrides: Overrides) -> dict[str, list[Part]]:
    names = list(names)
    for role, wanted in overrides.items():
        if role not in ROLES:
            raise UserError(f"columns.{role}: unknown key; {suggest(role, ROLES)}")
        if isinstance(wanted, dict) and role != "allowed":
            raise UserError(f"columns.{role}: should be a name or a list of names")
    roles, faults = find_roles(names, overrides), []
    for role, wanted in overrides.items():
        for word in _words(wanted):
            if not _named(names, word):
                faults.append(f"no {role} column named '{word}'; {suggest(word, names[:200])}")
    listed = ", ".join(names[:30]) + (", …" if len(names) > 30 else "")
    for role in ("observation", "action"):
        if role not in roles and not overrides.get(role):
            faults.append(
                f"no {role} column among: {listed}; name it with "
                f"`columns: {{{role}: NAME}}`, or `--column {role}=NAME`"
            )
    if {"reward", "cost"} <= roles.keys():
        faults.append("columns: name a reward or a cost, not both")
    refuse_all(faults)
    return roles


def used_names(roles: Mapping[str, list[Part]]) -> list[str]:
    return list(dict.fromkeys(name for parts in roles.values() for name, _ in parts))


def _words(wanted: str | list[str] | dict[Any, str] | None) -> list[str]:
    if isinstance(wanted, dict):
        return list(dict.fromkeys(wanted.values()))
    return [wanted] if isinstance(wanted, str) else wanted or []


def _named(names: list[str], wanted: str | list[str] | dict[Any, str] | None) -> list[Part]:
    """Each of `wanted` is a name, the stem of numbered columns, or a pattern such as `joint_*`."""
    parts: list[Part] = []
    for word in _words(wanted):
        if word in names:
            found = [(word, "")]
        elif "*" in word:
            matches = (n for n in names if fnmatch.fnmatchcase(n.strip().lower(), word.lower()))
            found = [(name, "") for name in sorted(matches, key=natural_order)]
        else:
            found = _with_stem(names, plain(word), vector=True)
        if not found:
            return []
        parts += found
    return parts


def natural_order(name: str) -> list[int | str]:
    return [int(piece) if piece.isdigit() else piece.lower() for piece in re.split(r"(\d+)", name)]


def _with_stem(names: list[str], stem: str, vector: bool) -> list[Part]:
    found = []
    for name in names:
        ways = _split(name)[: None if vector else 1]
        found += [(number, key, name) for own, number, key in ways if own == stem][:1]
    numbers = sorted(number for number, _, _ in found if number is not None)
    keyed = len({key for _, key, _ in found if key}) == len(found)
    if len(found) > 1 and not keyed:
        first = min(numbers, default=0)
        if numbers != list(range(first, first + len(found))) or first > 1:
            listed = ", ".join(name for _, _, name in found[:12])
            raise UserError(
                f"the columns {listed} repeat or skip a number; correct the header, or list them "
                "under `columns:`"
            )
    return [
        (name, key)
        for _, key, name in sorted(
            found, key=lambda f: (f[0] or 0, f[1].zfill(9) if f[1].isdigit() else f[1])
        )
    ]
