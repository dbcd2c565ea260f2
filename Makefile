PYTHON ?= python3
BIN := .venv/bin
# Stamps of what .venv holds: what users need, and all that the checks need besides.
INSTALLED := .venv/.installed
READY := .venv/.ready
COMPILED := .venv/.compiled

# Python compiles the modules that are imported, once. That is much less work than pip compiling all of them.
PIP_FLAGS ?= $(if $(PYTHONDONTWRITEBYTECODE),,--no-compile)

.PHONY: demo dev test pytest lint docs pictures lab bench gpu-check

demo: $(INSTALLED)
	$(BIN)/workbench demo

dev: $(READY)

test: lint pytest

# Three workers keep two cores busy, since tests also wait: for kernels, servers and the browser.
WORKERS ?= 3
pytest: $(READY)
	$(BIN)/pytest -n $(WORKERS) --dist loadgroup --no-loadscope-reorder --durations=15

lint: $(READY)
	$(BIN)/python tools/nb.py check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/python -m tools.docs

pictures: $(READY)
	$(BIN)/python -m tools.pictures $(ONLY)

lab: $(COMPILED)
	$(BIN)/jupyter lab $(LAB_FLAGS) nbs/tutorials/00_tour.ipynb

# make bench DATA=folder ONLY="tokenize batches"
bench: $(READY)
	$(BIN)/python -m benchmarks $(if $(DATA),--data "$(DATA)") $(ONLY)

# make gpu-check FLAGS="--minutes 20"; FLAGS=--cpu tries it out without a GPU
gpu-check: $(READY)
	$(BIN)/python -m tools.gpu_check $(FLAGS)

# A failure does not stop `make lab`, which is where a broken module gets mended.
$(COMPILED): $(INSTALLED) $(shell find mypkg -name '*.py')
	-$(BIN)/workbench compile && touch $@

# $(call install,EXTRA) makes .venv if need be, and adds the package with that extra to it.
define install
@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
$(PYTHON) -m venv .venv
$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --constraint constraints.txt --editable ".[$(1)]"
endef

# The tutorial on crawls needs the extra "web".
$(INSTALLED): settings.ini constraints.txt pyproject.toml
	$(call install,web)
	touch $@

# "dev" includes "web".
$(READY): settings.ini constraints.txt pyproject.toml
	$(call install,dev)
	touch $(INSTALLED) $@
