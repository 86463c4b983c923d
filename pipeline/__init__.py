"""Folders and modules from offrl 0.1 look for this package. It tells their users what to do."""

import sys

_ADVICE = "offrl's `pipeline` package is now `offrl`; run `offrl upgrade` in this folder"
raise SystemExit(f"error: {_ADVICE}") if sys.argv[0] == "-m" else ImportError(_ADVICE)
