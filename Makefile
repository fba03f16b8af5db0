PYTHON ?= python3
VENV := .venv
PIP ?= $(VENV)/bin/python -m pip
MODELS := HuggingFaceTB/SmolLM2-135M HuggingFaceTB/SmolLM2-135M-Instruct sentence-transformers/all-MiniLM-L6-v2
export PATH := $(CURDIR)/$(VENV)/bin:$(CURDIR)/.tools/bin:$(PATH)

.PHONY: install run test test-slow lint reference

install: $(VENV)/.model

$(VENV)/.packages: pyproject.toml constraints.txt
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(PIP) install --quiet --constraint constraints.txt --editable ".[all,dev,server,cloud]"
	touch $@

# A model that the hub withholds does not fail the set-up: a job downloads what it lacks, and a test skips.
# The stamp waits for all of them, so the next `make` tries again.
$(VENV)/.model: $(VENV)/.packages
	missing=; for model in $(MODELS); do \
		$(VENV)/bin/python -m heliostat.hub $$model || missing="$$missing $$model"; \
	done; \
	if [ -n "$$missing" ]; then echo "Going on without:$$missing"; else touch $@; fi

run: install
	$(VENV)/bin/python jobs/skipgpt.py $(ARGS)

# ARGS="-n 0" runs the tests in one process.
test: install
	$(VENV)/bin/pytest -m "not slow" -n auto --maxprocesses 4 $(ARGS)

# These often wait for Ray, so three lanes fit on two cores.
test-slow: install
	$(VENV)/bin/pytest -m slow -n 3 $(ARGS)

lint: $(VENV)/.packages
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

reference: $(VENV)/.packages
	$(VENV)/bin/python -P tests/support/reference.py
