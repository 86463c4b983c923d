PYTHON ?= python$(shell cat .python-version)
VENV := .venv
# DVC runs `python` from PATH.
RUN := PATH="$(CURDIR)/$(VENV)/bin:$$PATH"

.PHONY: repro test setup ui bench

repro: setup
	@# A ZIP download has no git repository, which DVC needs to be told.
	@git rev-parse --git-dir >/dev/null 2>&1 || $(RUN) dvc config --local core.no_scm true
	$(RUN) dvc repro
	@echo "Next: open reports/index.html, or run 'make ui' to compare runs in MLflow."

test: setup
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports
	$(RUN) pytest -q -n 2 --dist loadgroup

setup: $(VENV)/installed

# Packages that were built for another Python are of no use.
$(VENV)/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear $(VENV)

$(VENV)/installed: $(VENV)/pyvenv.cfg requirements.txt pyproject.toml
	$(VENV)/bin/python -m pip install --quiet --requirement requirements.txt
	$(VENV)/bin/python -m pip install --quiet --no-deps --editable .
	$(VENV)/bin/python -m compileall -q offrl
	touch $@

ui: setup
	$(RUN) offrl ui

bench: setup .venv-d3rlpy/installed
	$(RUN) python -m benchmarks --peer .venv-d3rlpy/bin/python $(CASES)

.venv-d3rlpy/installed: requirements.txt
	$(PYTHON) -m venv --clear .venv-d3rlpy
	.venv-d3rlpy/bin/python -m pip install --quiet d3rlpy==2.8.1 $$(grep -iE '^(torch|mujoco|imageio)==' requirements.txt)
	touch $@
