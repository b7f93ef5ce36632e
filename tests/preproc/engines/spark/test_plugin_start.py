"""How a plugin that cannot start is reported. tests/rapids starts the real one."""

import pytest

from clickprep_core.errors import InputError

pytestmark = pytest.mark.spark

FAILURE = """\
ERROR RapidsExecutorPlugin: Exception in the executor plugin, shutting down!
java.lang.ExceptionInInitializerError: null
\tat a.B.c(B.java:1)
Caused by: ai.rapids.cudf.CudaException: the driver is too old
\tat a.B.d(B.java:2)
ERROR Executor: java.io.IOException: a later complaint
"""


@pytest.mark.parametrize("log", ["plugin.log", "home/work/app-1/0/stderr"], ids=["local", "dgx"])
def test_the_plugins_innermost_cause_is_quoted(tmp_path, log):
    from preproc.engines.spark.launch import refuse_failed_plugin

    (tmp_path / log).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / log).write_text("WARN java.io.IOException: harmless\n")
    refuse_failed_plugin(tmp_path)
    (tmp_path / log).write_text(FAILURE)
    with pytest.raises(
        InputError, match=r"did not start: .*CudaException: the driver is too old\nfor the same"
    ):
        refuse_failed_plugin(tmp_path)
