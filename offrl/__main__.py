import os
import sys

# In the order in which `dvc repro` needs them. The first is imported before any stage is forked.
_PRELOADED = (
    "offrl.pipeline.cli.preload",
    "offrl.pipeline.stages.report",
    "offrl.pipeline.tracking.tracker",
    "mlflow.store.tracking.sqlalchemy_store",
    "mlflow.pyfunc",
)


def _main() -> int:
    from offrl.pipeline.cli.app import main

    return main()


def _status() -> int:
    from offrl.pipeline.config.catalogue import STAGES
    from offrl.pipeline.jobs.forkserver import run_forked

    stage = sys.argv[1] if sys.argv[1:] else ""
    # `publish` runs even when there is nothing to do, and then needs none of those.
    return run_forked(_main, _PRELOADED, stage != "publish") if stage in STAGES else _main()


if __name__ == "__main__":
    try:
        status = _status()
    except ModuleNotFoundError as error:
        sys.exit(
            f"error: {sys.executable} lacks {error.name}; activate the environment that offrl is "
            "installed in (`source .venv/bin/activate`), or use `make repro`"
        )
    sys.stdout.flush()
    # DVC hashes a stage's inputs once it has exited, and unloading torch would take a second.
    os._exit(status)
