from functools import partial
from pathlib import Path
from typing import Any

from pipeline.core.errors import blaming
from pipeline.core.files import file_digest
from pipeline.stages.grid import Grid
from pipeline.stages.inputs import InputGuard
from pipeline.stages.jobs import rollout_jobs
from pipeline.stages.running import complete, folder_of
from pipeline.storage import layout, results
from pipeline.storage.buffers import read_buffer
from pipeline.storage.formats.opening import ImportedFile
from pipeline.storage.params import FileDataset, RolloutDataset
from pipeline.storage.selection import Mixed, Source, save_selection

_FIRST_VISIBLE_ROWS = 1000  # of a growing buffer that no behavior's warm-up began


def run(grid: Grid, guard: InputGuard, name: str) -> None:
    entry = grid.params.dataset(name)
    path = Path(entry.source)
    source: Source
    provenance: dict[str, Any] = {"kind": entry.kind, "source": entry.source}
    if isinstance(entry, RolloutDataset):
        (job,) = rollout_jobs(grid, name)
        siblings = [partial(rollout_jobs, grid, other) for other in grid.params.datasets]
        complete(f"collect {name}", [job], siblings, grid.params.compute.on_cpu(), guard)
        source = read_buffer(folder_of(job).result / results.EXPERIENCE, sim_state=True)
        provenance |= job.settings.model_dump(exclude={"env"})
        if entry.from_onnx:
            provenance["policy_md5"] = file_digest(path)
        else:
            provenance["snapshot"] = results.read_facts(path / results.RUN)["best_update"]
    elif isinstance(entry, FileDataset):
        with blaming(f"datasets.{name}"):
            source = ImportedFile(path, entry)
        grid.check_agents(name, source.header.spec)
    else:
        source = read_buffer(path / results.EXPERIENCE, sim_state=True)
    selection = entry.model_dump(include={"rows", "fraction"}, exclude_none=True)
    with blaming(f"datasets.{name}"):
        save_selection(
            layout.buffer(name),
            source,
            **selection,
            seed=entry.seed,
            restore=entry.restore,
            grows_from=(source.header.grows_from or _FIRST_VISIBLE_ROWS) if entry.growing else None,
            provenance=source.header.provenance | provenance | selection,
        )


def run_mixture(grid: Grid, guard: InputGuard, name: str) -> None:
    entry = grid.params.mixtures[name]
    with blaming(f"mixtures.{name}"):
        sources = [ImportedFile(path, entry) for path in entry.sources]
        save_selection(layout.mixture(name), Mixed(sources))
