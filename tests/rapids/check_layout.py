"""The DGX profiles' layout. It needs no plugin, but starts three JVMs."""

import os
import time

from tests.preproc.engines.spark_setups import QUICK


def test_a_dgx_profile_gives_each_executor_one_gpu(tmp_path, monkeypatch):
    """Spark's own discovery and scheduling, for two GPUs that only a stand-in for nvidia-smi lists."""
    from preproc.engines.placement import resolve_placement
    from preproc.engines.spark import settings
    from preproc.engines.spark.launch import started_session

    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\nseq 0 1\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(settings, "PLUGIN", "")
    smaller = {"spark.master": "local-cluster[1,6,2048]", settings.WORKER_GPUS: 2}
    smaller |= {"spark.executor.memory": "1g", "spark.driver.memory": "1g"}
    placement = resolve_placement(
        engine="spark", device="gpu", profile="dgx-2", conf=QUICK | smaller, scratch=tmp_path
    )

    def own_gpu(_):
        from pyspark import BarrierTaskContext

        return BarrierTaskContext.get().resources()["gpu"].addresses

    with started_session(placement) as session:
        context = session.sparkContext
        while context.defaultParallelism < 6:
            time.sleep(0.1)
        gpus = context.parallelize(range(6), 6).barrier().mapPartitions(own_gpu).collect()
    assert sorted(gpus) == ["0", "0", "0", "1", "1", "1"]
