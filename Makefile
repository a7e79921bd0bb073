# Each target makes its own virtual environment. For a GPU: make demo EXTRAS=cuda
PYTHON ?= python3
EXTRAS ?=
PYTEST_ARGS ?= -n 2

.PHONY: demo test

demo: .venv-tools/installed$(EXTRAS)
	.venv-tools/bin/tf-flowops demo

test: .venv-test/installed$(EXTRAS)
	.venv-test/bin/pytest $(PYTEST_ARGS)

.PRECIOUS: .venv-%/installed$(EXTRAS)
.venv-%/installed$(EXTRAS): pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable '.[$*$(if $(EXTRAS),$(COMMA)$(EXTRAS))]'
	touch $@

COMMA := ,
