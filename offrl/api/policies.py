import os

from offrl.api.arguments import path_argument, refusal
from offrl.core.errors import UserError, error_context
from offrl.core.files import write_atomically
from offrl.policies.onnx_format import OnnxPolicy, onnx_bytes, policy_from
from offrl.policies.policy import Policy
from offrl.policies.snapshots import policy_file

type AnyPolicy = Policy | OnnxPolicy | str | os.PathLike[str]


def load_policy(path: str | os.PathLike[str]) -> Policy | OnnxPolicy:
    """From a snapshot, an ONNX file, or a run's folder, whose last snapshot is taken."""
    file = policy_file(path_argument("path", path))
    with error_context(str(file)):
        policy = policy_from(file.suffix, file.read_bytes())
    if isinstance(policy, Policy) and file.parent.name == "snapshots" and file.stem.isdigit():
        policy.update = int(file.stem)
    return policy


def as_policy(policy: AnyPolicy) -> Policy | OnnxPolicy:
    if isinstance(policy, Policy | OnnxPolicy):
        return policy
    return load_policy(
        path_argument("policy", policy, "what fit or load_policy returns, or a path")
    )


def own_policy(policy: AnyPolicy) -> Policy:
    if not isinstance(found := as_policy(policy), Policy):
        raise refusal("policy", "one that offrl trained", found)
    return found


def export_onnx(policy: AnyPolicy, path: str | os.PathLike[str]) -> None:
    """Writes a graph that takes raw observations, and gives actions in the data's units."""
    if (file := path_argument("path", path)).suffix.lower() != ".onnx":
        raise UserError(f"a policy is written as ONNX, so {file} should end in .onnx")
    write_atomically(file, onnx_bytes(own_policy(policy)))
