RUNS ?= 3
SCALE ?= 1
# One more than the cores, because many tests wait on sockets and timers.
TEST_PROCESSES ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1)
BIN := .venv/bin
PYTHON_VERSION := $(shell cat .python-version)
UV_VERSION := 0.14.0
UV := $(or $(shell command -v uv),.uv/bin/uv)
PEERS := benchmarks/peers
BENCH_PACKAGES := nginx-light postgresql-doc-15 python3.11-doc python-django-doc sqlite3-doc
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# uv ignores the system's certificate store by default, which fails behind a TLS-inspecting proxy.
export UV_SYSTEM_CERTS ?= 1

.PHONY: setup demo ui lint test bench bench-setup upgrade

setup: .venv/.installed

# The working directory is / because a pyenv shim refuses to run under a .python-version that it lacks.
.uv/bin/uv:
	@cd / && { python3 -m pip install --quiet --target "$(CURDIR)/.uv" uv==$(UV_VERSION) \
	  || { python3 -m venv "$(CURDIR)/.uv" && "$(CURDIR)/.uv/bin/pip" install --quiet uv==$(UV_VERSION); }; } \
	  || { echo "Cannot install uv with pip. Install uv with your package manager, then run make again." >&2; exit 1; }

.venv/.installed: pyproject.toml requirements-dev.txt .python-version | $(UV)
	@$(BIN)/python --version 2>/dev/null | grep -qF 'Python $(PYTHON_VERSION).' \
	  || "$(UV)" venv --quiet --clear --seed --python $(PYTHON_VERSION) .venv \
	  || { echo "Python $(PYTHON_VERSION) was not found and could not be downloaded. Put python$(PYTHON_VERSION) on PATH," \
	    "for example with 'pyenv install $(PYTHON_VERSION)', your package manager or the installer from python.org." >&2; exit 1; }
	"$(UV)" pip install --quiet --compile-bytecode --python .venv --constraints requirements-dev.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/crawl demo

ui: setup
	$(BIN)/crawl ui

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Many containers disable the bytecode cache, and every process of the tests would then compile the package again.
test: lint
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses $(TEST_PROCESSES) --dist worksteal --quiet

$(PEERS)/.venv/.installed: $(PEERS)/requirements.txt .python-version | $(UV)
	"$(UV)" venv --quiet --clear --python $(PYTHON_VERSION) $(@D)
	"$(UV)" pip install --quiet --compile-bytecode --python $(@D) --requirements $<
	touch $@

$(PEERS)/node_modules/.installed: $(PEERS)/package.json
	@command -v npm >/dev/null || { echo "The cheerio benchmark needs Node.js 26 and npm on PATH." >&2; exit 1; }
	cd $(PEERS) && npm install --loglevel=error --engine-strict --ignore-scripts \
	  --no-audit --no-fund --no-package-lock --no-update-notifier
	touch $@

bench-setup: $(PEERS)/.venv/.installed $(PEERS)/node_modules/.installed
	@dpkg --status $(BENCH_PACKAGES) >/dev/null 2>&1 \
	  || { $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq --no-install-recommends $(BENCH_PACKAGES); } \
	  || { echo "Cannot install these Debian 12 packages: $(BENCH_PACKAGES)" >&2; exit 1; }

bench: setup bench-setup
	$(BIN)/python benchmarks/speed.py --runs $(RUNS) --scale $(SCALE) $(JOBS)

# Pins the latest versions that pyproject.toml allows.
upgrade: | $(UV)
	"$(UV)" pip compile --quiet --upgrade --universal --all-extras --no-header --no-annotate \
	  --python-version $(PYTHON_VERSION) pyproject.toml --output-file requirements-dev.txt
