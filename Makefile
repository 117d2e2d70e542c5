PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH):$(CURDIR)/.tools/bin

.PHONY: demo demo-serve test test-system test-docs test-slow test-slurm test-lowest gpu-check kernels lint bench models workflows gateway fuzz soak docs install programs

install: .venv/installed

# torch goes first and alone, so that pip takes a CPU build wherever one is offered.
.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "$$(grep '^torch==' constraints.txt)"
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[train,dev]"
	touch $@

# The programs that the tests check soupctl against. Without them, those tests are skipped.
PROGRAMS := actionlint cosign crane etcd gitea kubernetes-client kubernetes-server llama.cpp=*=cpu* minio-server nodejs oras
CONDA := $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))
programs:
ifneq ($(shell cat .tools/programs 2>/dev/null),$(PROGRAMS))
	-@test -z "$(CONDA)" || { rm -rf .tools && \
	  $(CONDA) create --yes --quiet --prefix $(CURDIR)/.tools --override-channels --channel conda-forge $(PROGRAMS:%='%') && \
	  npm install --silent --global --prefix $(CURDIR)/.tools azurite@3.37.0 && \
	  echo '$(PROGRAMS)' >.tools/programs; }
endif

# The demo's private key stays in build/demo, beside its workspace and not in your config folder.
demo: export XDG_CONFIG_HOME := $(CURDIR)/build/demo/config
demo: install
	rm -rf build/demo
	$(BIN)/soupctl init build/demo/quickstart
	$(BIN)/soupctl -C build/demo/quickstart apply --auto-approve
	cd build/demo/quickstart && $(BIN)/soupctl verify dist/router/1.0.0 --key keys/release.pub

demo-serve: export XDG_CONFIG_HOME := $(CURDIR)/build/demo-serve/config
demo-serve: install programs
	rm -rf build/demo-serve
	examples/serving/demo.sh build/demo-serve/quickstart

# One process for each of two cores, each importing torch once. The many others reuse bytecode.
PYTEST = OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow"
SYSTEM = $(addprefix tests/,controller executors schemas/test_crds.py e2e/test_crashes.py e2e/test_install.py \
  ci/test_protected.py ci/test_runners.py ci/test_workflows.py operations/test_trackers.py \
  e2e/test_faults.py e2e/test_fuzz.py e2e/test_sizes.py scoring/test_lm_eval.py)
GUIDES = tests/docs/test_guides.py

test: install programs
	$(PYTEST) $(addprefix --ignore=,$(SYSTEM) $(GUIDES))

test-system: install programs
	$(PYTEST) $(SYSTEM)

# The commands of the tutorial and of each how-to, as they are printed.
test-docs: install programs
	$(PYTEST) $(GUIDES)

test-slow: install programs
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 -m slow

# A real Slurm, from the packages of Debian 12, in namespaces of its own. It needs root.
SLURM := libhwloc15 liblua5.1-0 libmunge2 munge slurm-client slurm-wlm-basic-plugins slurmctld slurmd
build/slurm:
	rm -rf $@.new && mkdir -p $@.new && cd $@.new && apt-get download $(SLURM) && \
	  for package in *.deb; do dpkg --extract $$package .; done && \
	  for name in slurmctld slurmd slurmstepd; do ln -s $$name-wlm usr/sbin/$$name; done
	mv $@.new $@

test-slurm: install build/slurm
	OMP_NUM_THREADS=1 unshare --net --uts $(BIN)/python -m tests.support.batch.real_slurm build/slurm \
	  $(BIN)/pytest tests/executors/remote -k slurm

# The tests, with the lowest version of each package that pyproject.toml allows.
EXTRAS := aws cloud lm-eval mlflow optimize qlora tables tensorboard train wandb
build/lowest: pyproject.toml
	rm -rf $@ && $(PYTHON) -m venv $@ && $@/bin/pip install --quiet uv
	$@/bin/uv pip compile --quiet --python $@ --resolution lowest-direct $(EXTRAS:%=--extra %) \
	  --no-deps --output-file $@/floors.txt pyproject.toml
	$@/bin/uv pip install --quiet --python $@ --constraint $@/floors.txt --editable ".[train,dev]"

test-lowest: BIN := $(CURDIR)/build/lowest/bin
test-lowest: build/lowest programs
	PATH=$(BIN):$$PATH $(PYTEST) $(TESTS)

# With the Python that is on PATH, since a GPU's image has its own torch.
gpu-check:
	PYTHONPATH=.:crds:reconcilers $(PYTHON) -m tests.benchmarks.gpu_check

# The GPU's attention kernel, in Triton's interpreter. Apart, since torch imports any that it finds.
kernels: install
	test -d build/triton || $(BIN)/python -m pip install --quiet --no-deps --target build/triton triton==3.7.1
	TRITON_INTERPRET=1 PYTHONPATH=build/triton $(BIN)/pytest tests/llm/test_triton_attention.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

BENCHMARKS ?= plan apply drift growth datasets training generation offload commands gguf images regate verdict race
bench: install
	set -e; for name in $(BENCHMARKS); do $(BIN)/python -m tests.benchmarks.$$name; done

# Every chat template that trl ships, and each architecture; rewrites docs/reference/model.md's tables.
models: install
	$(BIN)/python -m tests.sweeps.models

# The written pipelines of GitHub and GitLab, with real installs of the last commit.
workflows: install programs
	$(BIN)/pytest --capture=no tests/ci/real_installs.py

gateway: install programs
	test -x build/litellm/bin/litellm || { $(PYTHON) -m venv build/litellm && \
	  build/litellm/bin/pip install --quiet 'litellm[proxy]==1.108.*'; }
	LITELLM=$(CURDIR)/build/litellm/bin/litellm $(BIN)/pytest --capture=no tests/e2e/gateway.py

fuzz: install programs
	SOUPCTL_TEST_HISTORIES=2000 $(PYTEST) tests/e2e/test_production.py
	SOUPCTL_TEST_ROUNDS=2000 SOUPCTL_TEST_RACES=100 $(BIN)/pytest --numprocesses 2 $(patsubst %,tests/e2e/test_%.py,faults fuzz sizes)

soak: install programs
	$(BIN)/pytest --capture=no tests/controller/soak.py

docs: install
	$(BIN)/python -m tests.reference
