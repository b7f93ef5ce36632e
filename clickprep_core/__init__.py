"""The lowest layer, which knows nothing of clicks: errors, tasks, progress, checksums, kernels and delimited text."""
