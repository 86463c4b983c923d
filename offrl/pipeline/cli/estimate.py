"""`offrl estimate`: whether policies beat the one that made a log."""

from pathlib import Path

from offrl.api.estimating import estimate
from offrl.core.errors import UserError
from offrl.core.files import write_atomically
from offrl.datasets.importing import ImportedLog
from offrl.datasets.selection import Selected
from offrl.estimation.logs import Logs
from offrl.pipeline.config.params import FileDataset
from offrl.reporting.decisions import Decision
from offrl.reporting.texts import decision_for_terminal


def estimate_files(
    entry: FileDataset, policies: list[Path], gamma: float, seed: int, out: Path | None
) -> None:
    source = Path(entry.source)
    if out and (out.suffix.lower() != ".csv" or out.resolve().is_relative_to(source.resolve())):
        raise UserError(f"--out {out}: should end in .csv, and not be the data")
    buffer = Selected(ImportedLog(source, entry), entry).load(False)
    table = estimate(
        dict(zip(_names(policies), policies, strict=True)), buffer, gamma=gamma, seed=seed
    )
    decision = Decision(table, gamma, **Logs(buffer, gamma, seed).units())
    print(decision_for_terminal({source.name: decision}, {}), end="")
    if out:
        # A spreadsheet would run a name that starts like a formula.
        table.index = table.index.str.replace(r"^(?=[-+=@\s])", "'", regex=True)
        write_atomically(out, table.to_csv(lineterminator="\n").encode())


def _names(paths: list[Path]) -> list[str]:
    """The files' own names where those differ, and else their paths."""
    stems = [path.stem for path in paths]
    is_clear = len({*stems, "logged"}) > len(stems) and not any(map(Path.is_dir, paths))
    return stems if is_clear else [path.as_posix() for path in paths]
