import os
import sys

try:
    from offrl.pipeline.cli.app import main
except ImportError as error:
    sys.exit(
        f"error: {sys.executable} lacks {error.name}; activate the environment that offrl is "
        "installed in (`source .venv/bin/activate`), or use `make repro`"
    )

if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    # DVC hashes a stage's inputs once it has exited, and unloading torch would take a second.
    os._exit(status)
