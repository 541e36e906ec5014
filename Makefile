PYTHON ?= python3
PORT ?= 8000

BIN := .venv/bin
PYTEST := $(BIN)/pytest -n 2 --dist loadfile

# The tests start many processes, which would each compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-full evaluate test test-slow test-release lint docs messages bench

demo: .venv/demo.stamp
	@$(BIN)/python manage.py migrate --verbosity 0
	@$(BIN)/python manage.py seed_demo --port $(PORT)
	@exec $(BIN)/python manage.py runserver 127.0.0.1:$(PORT)

demo-full: .venv/demo.stamp
	@exec $(BIN)/python -m demo_project.full --port $(PORT)

evaluate: .venv/dev.stamp
	$(BIN)/pytest --ds=demo_project.settings -v demo_project/evaluation.py

test: .venv/dev.stamp
	$(PYTEST) -m "not (slow or release or real_model)"

test-slow: .venv/dev.stamp
	$(PYTEST) --no-loadscope-reorder -m "slow and not (release or real_model)"

test-release: .venv/dev.stamp
	$(PYTEST) --no-loadscope-reorder -m "release and not real_model"

lint: .venv/dev.stamp docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	.ci/install-typescript
	micromamba run --prefix "$(CURDIR)/.cache/typescript" tsc
	$(BIN)/lint-imports
	$(BIN)/python manage.py makemigrations --check --dry-run
	$(BIN)/python manage.py check --fail-level WARNING

docs: .venv/dev.stamp
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

messages: .venv/dev.stamp
	$(BIN)/python manage.py makemessages --all --no-location --no-obsolete --ignore tests --ignore benchmarks
	$(BIN)/python manage.py compilemessages --ignore '.*'

bench: .venv/dev.stamp
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check --editable ".[$*]"
	@touch $@
