"""The `offrl` command. Each subcommand imports what it needs, so that the others start at once."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pipeline.core.errors import UserError
from pipeline.stages.catalogue import STAGES

app = typer.Typer(
    help="Offline reinforcement learning, with critics checked against true values.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
def init(
    folder: Path, preset: Annotated[str, Option(help="The params to start from.")] = "default"
) -> None:
    """Make a new experiment folder, ready for `dvc repro`."""
    from pipeline.commands.init import init_experiment

    init_experiment(folder, preset)


@app.command()
def check() -> None:
    """Validate params.yaml, and note the installed versions for DVC."""
    from pipeline.stages.grid import Grid
    from pipeline.stages.inputs import record_versions
    from pipeline.storage.params import load_params

    Grid(load_params()).check()
    record_versions()


@app.command()
def plan() -> None:
    """List what `dvc repro` would compute, with its time, memory and disk."""
    from pipeline.commands.plan import show_plan

    show_plan()


@app.command("import")
def import_(
    source: Path,
    out: Annotated[Path, Argument(help="The buffer to write, such as data.parquet.")],
    env: Annotated[str | None, Option(help="Its Gymnasium id, or `none`.")] = None,
    time_limit: Annotated[int | None, Option(help="Episodes this long were cut off.")] = None,
    done_means: Annotated[str | None, Option(help="`terminated` or `truncated`.")] = None,
    column: Annotated[
        list[str] | None, Option(help="ROLE=NAME[,NAME…], such as reward=profit. Repeatable.")
    ] = None,
    setting: Annotated[
        list[str] | None, Option("--set", help="KEY=VALUE, for any other key of a file dataset.")
    ] = None,
) -> None:
    """Convert a table, D4RL, Minari, d3rlpy or NumPy data into a buffer."""
    from pipeline.commands.data import import_file

    named = {"env": env, "time_limit": time_limit, "done_means": done_means}
    import_file(source, out, named, column or [], setting or [])


@app.command()
def inspect(file: Path) -> None:
    """Show what a buffer holds, and anything suspicious in it."""
    from pipeline.commands.data import describe

    describe(file)


@app.command()
def export(
    source: Annotated[Path, Argument(help="A run's folder, a snapshot, or a buffer.")],
    out: Annotated[Path, Argument(help="POLICY.onnx, or a Minari folder such as out/mine-v0.")],
) -> None:
    """Write a policy as ONNX, or a buffer as a Minari dataset."""
    from pipeline.commands.export import export_buffer, export_policy

    (export_buffer if source.suffix == ".parquet" else export_policy)(source, out)


@app.command()
def render(
    source: Annotated[Path, Argument(help="A run's folder or a snapshot.")],
    out: Annotated[Path, Argument(help="A .gif or .mp4 file.")],
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Record one episode of a trained policy."""
    from pipeline.commands.render import record_episode

    record_episode(source, out, seed)


@app.command()
def ui(port: int = 5000) -> None:
    """Serve MLflow's UI on loopback."""
    from pipeline.commands.ui import serve

    serve(port)


@app.command()
def clean(yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False) -> None:
    """Free the job folders that no current params, running job or queued experiment needs."""
    from pipeline.commands.clean import clean_jobs

    clean_jobs(lambda: yes or (sys.stdin.isatty() and typer.confirm("Remove them?")))


def _stage(context: typer.Context, names: Annotated[list[str] | None, Argument()] = None) -> None:
    from pipeline.stages.dispatch import run_stage

    run_stage(str(context.info_name), tuple(names or ()))


for _name in STAGES:
    app.command(_name, hidden=True)(_stage)


@app.command(hidden=True)
def versions() -> None:
    from pipeline.stages.inputs import record_versions
    from pipeline.storage.params import load_params

    load_params()  # DVC's own messages about a malformed file do not name the fix
    record_versions()


def main() -> int:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # the user's own environments and algorithms
    try:
        app(prog_name="offrl")
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        return 1
    except SystemExit as end:
        return int(end.code or 0)
    return 0
