import re
from pathlib import Path

from offrl.core.errors import UserError


def export_policy(source: Path, out: Path) -> None:
    from offrl.api.policies import export_onnx, own_policy

    export_onnx(policy := own_policy(source), out)
    print(f"{out}: observation {policy.spec.observation} → action {policy.spec.action}")


def export_buffer(source: Path, out: Path) -> None:
    from offrl.datasets.parquet import read_buffer
    from offrl.datasets.readers.minari_data import write_minari
    from offrl.datasets.summary import breaks_in

    if not re.fullmatch(r"[\w-]+-v\d+", out.name):
        raise UserError(f"a Minari dataset's folder is named like mine-v0, not {out.name}")
    if out.exists():
        raise UserError(f"{out} exists already; remove it, or choose another name")
    buffer = read_buffer(source)
    write_minari(buffer, breaks_in(buffer), out)
    print(f"{out}: set MINARI_DATASETS_PATH={out.parent}, then minari.load_dataset('{out.name}')")
