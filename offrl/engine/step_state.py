"""What a training step may change: tensors, random generators and, unwisely, Python attributes."""

import io
import pickle
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_MODULE_ATTRIBUTES = frozenset(vars(nn.Module()))


class StepState(NamedTuple):
    owner: nn.Module  # of every tensor
    agent: nn.Module
    generators: list[torch.Generator]

    def save(self) -> list[Tensor]:
        copies = [tensor.detach().clone() for tensor in self._tensors()]
        return [*(generator.get_state() for generator in self.generators), *copies]

    @torch.no_grad()
    def restore(self, saved: list[Tensor]) -> None:
        for generator, state in zip(self.generators, saved, strict=False):
            generator.set_state(state)
        for tensor, copy in zip(self._tensors(), saved[len(self.generators) :], strict=True):
            tensor.copy_(copy)

    def _tensors(self) -> list[Tensor]:
        return [*self.owner.parameters(), *self.owner.buffers()]

    def in_python(self) -> dict[str, bytes]:
        """A fingerprint of each of the agent's attributes that no replay or checkpoint covers."""
        covered = set(map(id, self._tensors()))

        class Fingerprinter(pickle.Pickler):  # nothing ever loads what it writes
            def persistent_id(self, value: Any) -> str | None:
                if isinstance(value, Tensor) and id(value) not in covered:
                    return f"{id(value)} {value.detach().sum().item()}"
                by_identity = isinstance(value, Tensor) or callable(value)
                return str(id(value)) if by_identity else None

        found = {}
        for path, module in self.agent.named_modules():
            for name in vars(module).keys() - _MODULE_ATTRIBUTES:
                try:
                    Fingerprinter(file := io.BytesIO()).dump(getattr(module, name))
                except TypeError, pickle.PicklingError:
                    continue  # such as an open file
                found[f"{path}.{name}".lstrip(".")] = file.getvalue()
        return found
