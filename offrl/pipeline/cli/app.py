"""The `offrl` command. Each subcommand imports what it needs, so that the others start at once."""

import contextlib
import logging
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from offrl.core.errors import UserError
from offrl.core.files import local_path
from offrl.pipeline.config.catalogue import STAGES

app = typer.Typer(
    help="Offline reinforcement learning, with critics checked against true values.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def path(text: str) -> Path:
    """Its name is the type that `--help` shows."""
    try:
        return local_path(text)
    except UserError as error:
        raise typer.BadParameter(str(error)) from None


def _path(help: str | None = None) -> Any:
    return Argument(help=help, parser=path)


Imports = Annotated[
    list[str] | None, Option("--import", help="A module that the file needs, and that you trust.")
]
Env = Annotated[str | None, Option(help="Its Gymnasium id, or `none`.")]
TimeLimit = Annotated[int | None, Option(help="Episodes this long were cut off.")]
DoneMeans = Annotated[str | None, Option(help="`terminated` or `truncated`.")]
Columns = Annotated[
    list[str] | None, Option(help="ROLE=NAME[,NAME…], such as reward=profit. Repeatable.")
]
OtherSettings = Annotated[
    list[str] | None, Option("--set", help="KEY=VALUE, for any other key of a file dataset.")
]


@app.command()
def init(
    folder: Annotated[Path, _path()],
    preset: Annotated[str, Option(help="The params to start from.")] = "default",
) -> None:
    """Make a new experiment folder, ready for `dvc repro`."""
    from offrl.pipeline.cli.init import init_experiment

    init_experiment(folder, preset)


@app.command()
def check() -> None:
    """Validate params.yaml."""
    from offrl.pipeline.config.grid import Grid
    from offrl.pipeline.config.params import load_params

    Grid(load_params()).check()


@app.command()
def upgrade() -> None:
    """Bring a folder from an earlier `offrl init` up to date."""
    from offrl.pipeline.cli.upgrade import upgrade_folder

    upgrade_folder()


@app.command()
def plan() -> None:
    """List what `dvc repro` would compute, with its time, memory and disk."""
    from offrl.pipeline.cli.plan import show_plan

    show_plan()


@app.command("import")
def import_(
    source: Annotated[Path, _path()],
    out: Annotated[Path, _path("The buffer to write, such as data.parquet.")],
    env: Env = None,
    time_limit: TimeLimit = None,
    done_means: DoneMeans = None,
    column: Columns = None,
    setting: OtherSettings = None,
) -> None:
    """Convert a table, D4RL, Minari, d3rlpy or NumPy data into a buffer."""
    from offrl.pipeline.cli.data import import_file

    named = {"env": env, "time_limit": time_limit, "done_means": done_means}
    import_file(source, out, named, column or [], setting or [])


@app.command()
def estimate(
    data: Annotated[Path, _path("A buffer, or anything that `import` reads.")],
    policies: Annotated[list[Path], _path("Runs' folders, snapshots or ONNX files.")],
    out: Annotated[Path | None, Option(parser=path, help="A .csv file for every figure.")] = None,
    gamma: Annotated[float, Option(min=0, max=1)] = 0.99,
    seed: Annotated[int, Option(min=0)] = 0,
    env: Env = None,
    time_limit: TimeLimit = None,
    done_means: DoneMeans = None,
    column: Columns = None,
    setting: OtherSettings = None,
    modules: Imports = None,
) -> None:
    """Say, from a log alone, whether policies beat the one that made it."""
    from offrl.pipeline.cli.data import dataset_from_options
    from offrl.pipeline.cli.estimate import estimate_files

    _import_trusted(modules)
    named = {"env": env, "time_limit": time_limit, "done_means": done_means}
    entry = dataset_from_options(data, named, column or [], setting or [])
    estimate_files(entry, policies, gamma, seed, out)


@app.command()
def inspect(file: Annotated[Path, _path()]) -> None:
    """Show what a buffer holds, and anything suspicious in it."""
    from offrl.pipeline.cli.data import describe

    describe(file)


@app.command()
def predict(
    policy: Annotated[Path, _path("A run's folder, a snapshot, or an exported ONNX file.")],
    source: Annotated[Path, _path("A table with the columns that the policy learned from.")],
    out: Annotated[Path, _path("A .csv or .parquet file.")],
    modules: Imports = None,
) -> None:
    """Write a table's rows again, each with the policy's action."""
    from offrl.pipeline.cli import predict

    _import_trusted(modules)
    predict.predict(policy, source, out)


@app.command()
def export(
    source: Annotated[Path, _path("A run's folder, a snapshot, or a buffer.")],
    out: Annotated[Path, _path("POLICY.onnx, or a Minari folder such as out/mine-v0.")],
    modules: Imports = None,
) -> None:
    """Write a policy as ONNX, or a buffer as a Minari dataset."""
    from offrl.pipeline.cli.export import export_buffer, export_policy

    _import_trusted(modules)
    (export_buffer if source.suffix == ".parquet" else export_policy)(source, out)


@app.command()
def render(
    source: Annotated[Path, _path("A run's folder or a snapshot.")],
    out: Annotated[Path, _path("A .gif or .mp4 file.")],
    seed: Annotated[int, Option(min=0)] = 0,
    modules: Imports = None,
) -> None:
    """Record one episode of a trained policy."""
    from offrl.pipeline.cli.render import record_episode

    _import_trusted(modules)
    record_episode(source, out, seed)


def _import_trusted(modules: list[str] | None) -> None:
    """Those on the command line, and those in this folder's params.yaml."""
    from offrl.core.modules import import_named
    from offrl.pipeline.config.params import load_params

    for module in modules or ():
        import_named(f"{module}:")
    with contextlib.suppress(UserError):  # a file that needs one of them will say so
        for name in load_params().own_code():
            import_named(name)


@app.command()
def ui(port: int = 5000) -> None:
    """Serve MLflow's UI on loopback."""
    from offrl.pipeline.cli.ui import serve

    serve(port)


@app.command()
def clean(yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False) -> None:
    """Free the job folders that no current params, running job or queued experiment needs."""
    from offrl.pipeline.cli.clean import clean_jobs

    clean_jobs(lambda: yes or (sys.stdin.isatty() and typer.confirm("Remove them?")))


def _stage(context: typer.Context, names: Annotated[list[str] | None, Argument()] = None) -> None:
    from offrl.pipeline.stages.dispatch import run_stage

    run_stage(str(context.info_name), tuple(names or ()))


for _name in STAGES:
    app.command(_name, hidden=True)(_stage)


@app.command(hidden=True)
def versions() -> None:
    from offrl.pipeline.config.digests import Digests
    from offrl.pipeline.config.params import load_params

    Digests(load_params()).record()


def main() -> int:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))  # the user's own environments and algorithms
    (handler := logging.StreamHandler()).setFormatter(logging.Formatter("warning: %(message)s"))
    logging.getLogger("offrl").addHandler(handler)
    try:
        app(prog_name="offrl")
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        return 1
    except MemoryError:
        print("error: out of memory; use less data, with `rows` or `fraction`", file=sys.stderr)
        return 1
    except SystemExit as end:
        return int(end.code or 0)
    return 0
