PYTHON ?= python3
MAIN := .venv
OLD := .venv-nvtabular
READERS := .tools/readers
TRAINERS := .tools/trainers
TRITON := .tools/triton
BERT := .tools/bert
PYTEST_FLAGS ?= -q --durations=5
EXTRAS := spark or dask or torch or train or readers or s3 or delta or serve or text
QUICK := tests/clickprep/serving/test_requests.py tests/feature_spec tests/stored tests/transcode/formats \
	$(addprefix tests/preproc/,features logs values vocabulary work prepare/test_input_forms.py prepare/test_input_faults.py)
ON_OLDEST := tests/clickprep/serving/test_requests.py tests/clickprep/inspection/test_page.py \
	tests/clickprep/serving/test_candidates.py tests/clickprep/inspection/test_compare.py tests/transcode/test_to_arrow.py \
	tests/feature_spec tests/stored tests/transcode/formats/test_conformance.py \
	tests/textprep/test_bert.py tests/textprep/test_transformer_xl.py \
	$(addprefix tests/preproc/,features/test_steps.py features/test_mistakes.py logs/test_json_lines.py \
	features/test_past.py::test_against_the_rules features/test_side_tables.py logs/test_nested.py \
	logs/test_parquet_reading.py values/test_spelling.py vocabulary prepare/test_command.py prepare/test_input_forms.py test_tables.py)
# Python compiles the modules that are used, once; pip would take minutes to compile them all.
unexport PYTHONDONTWRITEBYTECODE
# Most tests use one core.
MAKEFLAGS += --jobs=2 --output-sync=line

.PHONY: demo test test-quick test-engines test-rest test-oldest java readers lint check-install check-triton check-merlin check-rapids check-trainers check-bert gpu-check gpu-wheels benchmark clean $(MAIN) $(OLD)

demo: $(MAIN)
	$(MAIN)/bin/clickprep synth -o demo/logs --rows 1000000 --format criteo
	$(MAIN)/bin/clickprep prepare demo/logs -o demo/dataset --overwrite

test: test-rest test-engines

test-engines: $(MAIN)/.dev java
	$(MAIN)/bin/pytest $(PYTEST_FLAGS) -m "not nvtabular" tests/preproc/engines

# The longest. With `readers` made first, it starts as soon as the environment is there.
test-rest: readers $(MAIN)/.dev java
	$(MAIN)/bin/pytest $(PYTEST_FLAGS) -m "not nvtabular" --ignore tests/preproc/engines

test-quick: $(MAIN)/.dev
	$(MAIN)/bin/pytest $(PYTEST_FLAGS) -m "not ($(EXTRAS) or nvtabular or slow)" $(QUICK)

# NVTabular needs old NumPy and pandas, so its environment also has Spark 3.5, and the lowest version
# that we allow of each dependency. It runs the tests that lean on them most; .ci/run calls it.
test-oldest: export NUMBA_CACHE_DIR = $(CURDIR)/$(OLD)/kernels
test-oldest: $(OLD) java
	$(OLD)/bin/pytest $(PYTEST_FLAGS) -m "nvtabular or ((spark or dask) and core)" -k "nvtabular or spark-sql or dask-local" tests/preproc/engines
	$(OLD)/bin/pytest $(PYTEST_FLAGS) -m "s3 and not train" tests/object_stores tests/preproc/prepare/test_s3.py
	$(OLD)/bin/pytest $(PYTEST_FLAGS) -m "not ($(EXTRAS) or slow)" $(ON_OLDEST)

java:
	scripts/ensure_java.sh

readers: $(READERS)/.ready

lint: $(MAIN)/.dev
	$(MAIN)/bin/ruff check .
	$(MAIN)/bin/ruff format --check .
	$(MAIN)/bin/mypy
	$(MAIN)/bin/lint-imports

check-install: $(MAIN)/.dev
	PYTHON=$(MAIN)/bin/python scripts/check_install.sh

# The real Triton server scores with an exported bundle. Its Python back end needs NumPy 1, so it takes the old environment.
check-triton: $(MAIN)/.dev $(OLD) $(TRITON)/.ready
	$(MAIN)/bin/pytest $(PYTEST_FLAGS) tests/clickprep/deployment/check_triton.py

# The commands of the `nvtabular` image on Merlin's versions, without Docker.
check-merlin: $(MAIN)/.dev
	scripts/check_merlin.sh $(MAIN)/bin/python $(PYTEST_FLAGS)

# The real RAPIDS Accelerator, on Spark 4 and 3.5. It needs Maven and fetches 1 GB, so `test` leaves it out.
check-rapids: $(MAIN)/.dev $(OLD) java
	scripts/check_rapids.sh $(MAIN)/bin/python $(PYTEST_FLAGS)
	NUMBA_CACHE_DIR=$(CURDIR)/$(OLD)/kernels scripts/check_rapids.sh $(OLD)/bin/python $(PYTEST_FLAGS)

# TensorFlow's ranking model and FuxiCTR train with what `prepare` prints. They take 2 GB, so `test` leaves them out.
check-trainers: $(MAIN)/.dev $(READERS)/.ready $(TRAINERS)/.ready
	TRAINERS_FOLDER=$(CURDIR)/$(TRAINERS) $(MAIN)/bin/pytest $(PYTEST_FLAGS) -rP -o python_files='check_*.py' tests/trainers

# The published bert-base-uncased reads our records. It fetches that model, of 440 MB, so `test` leaves it out.
check-bert: $(MAIN)/.dev $(BERT)/.ready
	PYTHONPATH=$(BERT) $(MAIN)/bin/python -m benchmarks.bert_check

# On the Python that is there, with no network. GPU_CHECK_FLAGS="--device cpu" rehearses it.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(GPU_CHECK_FLAGS)

# For a GPU machine without a network: the small packages that PyTorch's images lack.
WHEELS_PYTHON ?= 3.12
gpu-wheels:
	$(PYTHON) -m pip download --quiet --no-deps --only-binary :all: --python-version $(WHEELS_PYTHON) \
		--constraint requirements/main.txt --dest wheels isal msgspec

benchmark: $(MAIN)/.dev
	$(MAIN)/bin/python -m benchmarks.prepare

clean:
	rm -rf $(MAIN) $(OLD) .tools demo

$(MAIN): $(MAIN)/.core
$(OLD): $(OLD)/.ready

$(MAIN)/.core: pyproject.toml requirements/main.txt
	$(PYTHON) -m venv $(MAIN)
	$(MAIN)/bin/pip install --quiet --constraint requirements/main.txt --editable .
	touch $@

$(MAIN)/.dev: $(MAIN)/.core
	$(MAIN)/bin/pip install --quiet --no-compile --constraint requirements/main.txt --editable ".[dev]"
	touch $@

# In a folder of their own, and without their dependencies, so that PyTorch is not installed twice.
$(READERS)/.ready $(TRAINERS)/.ready $(TRITON)/.ready $(BERT)/.ready: .tools/%/.ready: requirements/%.txt | $(MAIN)/.core
	rm -rf $(@D)
	$(MAIN)/bin/pip install --quiet --no-deps --no-compile --target $(@D) --requirement $<
	touch $@

$(OLD)/.ready: pyproject.toml requirements/nvtabular.txt
	$(PYTHON) -m venv $(OLD)
	$(OLD)/bin/pip install --quiet --no-compile --constraint requirements/nvtabular.txt --editable ".[nvtabular,s3,serve,spark,test]" "moto[s3]" flask flask-cors
	touch $@
