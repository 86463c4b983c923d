"""Turns a validation error into lines that name the key and the fix."""

import typing
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, ValidationError

from offrl.core.errors import UserError, suggest


def parse[Model: BaseModel](
    model: type[Model], data: Any, where: str, other_keys: Iterable[str] = ()
) -> Model:
    """`other_keys` are valid in the same mapping, though the model does not hold them."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise UserError(_describe(model, faults[0], where, other_keys)) from None


def _describe(model: type[BaseModel], fault: Any, where: str, other_keys: Iterable[str]) -> str:
    path = [str(part) for part in fault["loc"]]
    if fault["type"] == "extra_forbidden":
        for part in path[:-1]:
            model = next(_models_in(model.model_fields[part].annotation), model)
        known = [*model.model_fields, *(other_keys if len(path) == 1 else ())]
        problem = f"unknown key; {suggest(path[-1], known)}"
    elif fault["type"] == "missing":
        problem = "is missing; add it"
    elif fault["type"] in ("dict_type", "model_type"):
        problem = f"should be a mapping such as {{}}, not {fault['input']!r}"
    else:
        wanted = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
        wanted = wanted.replace("a valid tuple", "a list such as [64, 64]").replace("Tuple ", "")
        problem = f"{wanted.replace(' after validation', '')}; got {fault['input']!r}"
    return f"{'.'.join(filter(None, [where, *path]))}: {problem}"


def _models_in(annotation: Any) -> typing.Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in typing.get_args(annotation):
        yield from _models_in(inner)
