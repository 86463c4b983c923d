from offrl.core.errors import error_context
from offrl.datasets.importing import ImportedLog
from offrl.datasets.mixing import Mixed
from offrl.datasets.options import Selection
from offrl.datasets.selection import Selected
from offrl.pipeline.config import layout
from offrl.pipeline.config.grid import Grid
from offrl.pipeline.stages.guard import InputGuard


def run(grid: Grid, guard: InputGuard, name: str) -> None:
    entry = grid.params.mixtures[name]
    with error_context(f"mixtures.{name}"):
        sources = [ImportedLog(path, entry) for path in entry.sources]
        Selected(Mixed(sources), Selection()).save(layout.mixture(name))
