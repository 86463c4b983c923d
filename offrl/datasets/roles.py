"""Which of a file's columns is the observation, the action, and so on."""

import fnmatch
import re
from collections.abc import Iterable, Mapping

from offrl.core.errors import UserError, suggest
from offrl.datasets.log import Part

_OBSERVATION = ("observation", "obs", "state")
# Compared without letter case, punctuation or a plural s.
_SPELLINGS = {
    "observation": _OBSERVATION,
    "next_observation": tuple(
        form.format(word) for word in _OBSERVATION for form in ("next{}", "new{}", "{}next")
    ),
    "action": ("action", "act"),
    "reward": ("reward", "rew"),
    "terminated": ("terminated", "terminal", "termination", "isterminal", "terminateds"),
    "truncated": ("truncated", "timeout", "truncation", "timelimittruncated"),
    "done": ("done", "isdone", "islast", "episodeterminal", "episodeend"),
    "not_done": ("notdone",),
    "episode": (
        "episode",
        "episodeid",
        "episodeindex",
        "epsid",
        "trajectory",
        "trajectoryid",
        "trajid",
    ),
    "episode_start": ("episodestart", "isfirst"),
    "step": ("step", "timestep", "stepid", "stepindex"),
    "sim_state": ("simstate",),
}
ROLES = tuple(_SPELLINGS)
VECTORS = ("observation", "next_observation", "action", "sim_state")
_REQUIRED = ("observation", "action", "reward")
_ROLE_OF = {
    word + s: role for role, words in _SPELLINGS.items() for word in words for s in ("", "s")
}
_NUMBERED = re.compile(r"(.*?)[\W_]*(\d+)[\])]?")

Overrides = Mapping[str, str | list[str]]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _split(name: str) -> list[tuple[str, int | None, str]]:
    """The ways to read a name as (stem, number, key): `obs`, `obs_3` or `obs/velocity`."""
    name = name.strip()
    ways: list[tuple[str, int | None, str]] = [(_plain(name), None, "")]
    if numbered := _NUMBERED.fullmatch(name):
        ways.append((_plain(numbered[1]), int(numbered[2]), ""))
    stem, *keys = re.split(r"[/.]", name)
    return [*ways, (_plain(stem), None, "/".join(keys))] if keys else ways


def find_roles(names: Iterable[str], overrides: Overrides) -> dict[str, list[Part]]:
    """Whatever can be found; `require_roles` also insists on what is needed."""
    names = list(names)
    roles = {role: parts for role, wanted in overrides.items() if (parts := _named(names, wanted))}
    taken = {name for parts in roles.values() for name, _ in parts}
    stems: dict[str, dict[str, None]] = {}
    for name in (name for name in names if name not in taken):
        for way, (stem, _, _) in enumerate(_split(name)):
            role = _ROLE_OF.get(stem)
            if role and role not in overrides and (way == 0 or role in VECTORS):
                stems.setdefault(role, {})[stem] = None
                break
    free = [name for name in names if name not in taken]
    for role, found in stems.items():
        groups = [_with_stem(free, stem, role in VECTORS) for stem in found]
        if len(groups) > 1:
            both = " and ".join(f"'{group[0][0]}'" for group in groups)
            raise UserError(
                f"both {both} could be the {role}; choose with `columns: {{{role}: …}}`"
            )
        roles[role] = groups[0]
    if "sim_state" not in roles and {"infos/qpos", "infos/qvel"} <= set(names):
        roles["sim_state"] = [("infos/qpos", ""), ("infos/qvel", "")]
    return roles


def require_roles(names: Iterable[str], overrides: Overrides) -> dict[str, list[Part]]:
    names = list(names)
    for role in overrides.keys() - set(ROLES):
        raise UserError(f"columns.{role}: unknown key; {suggest(role, ROLES)}")
    roles = find_roles(names, overrides)
    for role in (*overrides, *_REQUIRED):
        if role not in roles:
            asked = f" named {overrides[role]!r}" if role in overrides else ""
            listed = ", ".join(names[:30]) + (", …" if len(names) > 30 else "")
            raise UserError(
                f"no {role} column{asked} among: {listed}; name it with "
                f"`columns: {{{role}: NAME}}`, or `--column {role}=NAME`"
            )
    return roles


def _named(names: list[str], wanted: str | list[str]) -> list[Part]:
    """Each of `wanted` is a name, the stem of numbered columns, or a pattern such as `joint_*`."""
    parts: list[Part] = []
    for word in [wanted] if isinstance(wanted, str) else wanted:
        if word in names:
            found = [(word, "")]
        elif "*" in word:
            matches = (n for n in names if fnmatch.fnmatchcase(n.strip().lower(), word.lower()))
            found = [(name, "") for name in sorted(matches, key=_natural_order)]
        else:
            found = _with_stem(names, _plain(word), vector=True)
        if not found:
            return []
        parts += found
    return parts


def _natural_order(name: str) -> list[int | str]:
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
    return [(name, key) for _, key, name in sorted(found, key=lambda f: (f[0] or 0, f[1]))]
