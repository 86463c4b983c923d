import re
from pathlib import Path

from pipeline.core.errors import UserError
from pipeline.core.files import write_atomically


def export_policy(source: Path, out: Path) -> None:
    from pipeline.api import load_policy
    from pipeline.storage.onnx_policies import export_onnx

    if out.suffix != ".onnx":
        raise UserError(f"a policy is written as ONNX, so {out} should end in .onnx")
    policy = load_policy(source)
    if policy.agent.is_random:
        raise UserError("the random agent has no policy to export")
    write_atomically(out, export_onnx(policy, policy.spec))
    print(f"{out}: observation {policy.spec.observation} → action {policy.spec.action}")


def export_buffer(source: Path, out: Path) -> None:
    from pipeline.storage.buffers import read_buffer
    from pipeline.storage.formats.minari_data import write_minari
    from pipeline.storage.summary import breaks_in

    if not re.fullmatch(r"[\w-]+-v\d+", out.name):
        raise UserError(f"a Minari dataset's folder is named like mine-v0, not {out.name}")
    if out.exists():
        raise UserError(f"{out} exists already; remove it, or choose another name")
    buffer = read_buffer(source)
    write_minari(buffer, breaks_in(buffer), out)
    print(f"{out}: set MINARI_DATASETS_PATH={out.parent}, then minari.load_dataset('{out.name}')")
