"""The Spark engine: the shared map-reduce tasks on CPUs, or SQL plans that the RAPIDS Accelerator runs on GPUs."""
