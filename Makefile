PYTHON_VERSION := $(strip $(shell cat .python-version))
CHECK_VERSION := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(PYTHON_VERSION)")'
PYTHON ?= $(shell python3 $(CHECK_VERSION) 2>/dev/null && echo python3 || echo python$(PYTHON_VERSION))
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := $(VENV)/lowest
# An environment is usable if it has the right Python, and got as far as installing pip.
IS_USABLE := $(shell $(BIN)/python $(CHECK_VERSION) 2>/dev/null && test -x $(BIN)/pip && echo yes)

.PHONY: demo test pytest lint lowest peers benchmark bundled detector check-python

demo: $(VENV)/.core
	$(BIN)/superfactor demo

test: lint pytest

pytest: $(VENV)/.test
	$(BIN)/pytest $(ARGS)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A quick test of the installed wheel, with each dependency at the lowest version that is declared.
lowest: $(BIN)/pip
	$(BIN)/python -m venv --clear $(LOWEST)
	sed -n 's/.*"\([a-z][a-z0-9-]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml > $(LOWEST)/pins.txt
	$(LOWEST)/bin/pip install --quiet --no-compile --constraint $(LOWEST)/pins.txt \
		'.[cluster,hdf5]' httpx2 hypothesis kaldi-native-io playwright pytest
	$(LOWEST)/bin/pytest tests/test_cli.py tests/io/test_audio.py tests/io/test_lists.py \
		tests/released tests/server/test_voices.py tests/experiments/test_score_evaluation.py \
		tests/test_cluster.py::test_training_and_scoring_match_local_results

# The toolkits that tests/oracles compares with. Without them, those tests skip.
peers: $(VENV)/.test
	$(BIN)/python -m benchmarks.peers bob sidekit

benchmark: $(VENV)/.test
	$(BIN)/python -m benchmarks $(ARGS)

# The shipped weights. docs/model-card.md says what the three arguments hold.
MATERIAL = $(or $(DATA),$(error Give DATA=MANIFEST SOUNDS=DIRECTORY MORE=DIRECTORY)) $(SOUNDS) $(MORE)

bundled: $(VENV)/.core
	$(BIN)/python -m tools.bundle $(MATERIAL)

detector: $(VENV)/.core
	$(BIN)/python -m tools.detector $(MATERIAL)

check-python:
	@$(PYTHON) $(CHECK_VERSION) 2>/dev/null || { \
		echo "Superfactor needs Python $(PYTHON_VERSION), and $(PYTHON) is missing or another version."; \
		echo "Install it from https://www.python.org/downloads/ or with 'uv python install $(PYTHON_VERSION)'."; \
		echo "If it is not on PATH, add PYTHON=/path/to/python$(PYTHON_VERSION) to the make command."; \
		exit 1; } >&2

# Only a directory that venv made is cleared, whatever VENV names.
$(BIN)/pip: $(if $(IS_USABLE),,check-python)
	$(PYTHON) -m venv $(if $(wildcard $(VENV)/pyvenv.cfg),--clear) $(VENV)

$(VENV)/.core: pyproject.toml $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# SciPy's type stubs hold NumPy back, so they go in first. Tests then run on the NumPy that users get.
$(VENV)/.test: pyproject.toml $(BIN)/pip
	$(BIN)/pip install --quiet scipy-stubs
	$(BIN)/pip install --quiet --no-warn-conflicts --editable '.[test]'
	touch $@
