# Each target makes its own virtual environment. For a GPU: make demo EXTRAS=cuda
PYTHON ?= python3
EXTRAS ?=
PYTEST_ARGS ?= -n 2 --dist worksteal

.PHONY: demo test help

demo: .venv-tools/installed$(EXTRAS)
	.venv-tools/bin/tf-flowops demo

test: .venv-test/installed$(EXTRAS)
	.venv-test/bin/pytest $(PYTEST_ARGS)

# Stores the commands' --help, after a change to their options.
help: .venv-test/installed$(EXTRAS)
	.venv-test/bin/python -m tf_flowops_launcher.write_help

.PRECIOUS: .venv-%/installed$(EXTRAS)
.venv-%/installed$(EXTRAS): pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable '.[$*$(if $(EXTRAS),$(COMMA)$(EXTRAS))]'
	touch $@

COMMA := ,
