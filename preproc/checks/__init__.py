"""The checks of `prepare` and `fit`, by what they look at. clickprep_core/checks.py says what a check is.

files     which files are read, and in which order
columns   a sample of the logs, as the features would read it (see sampled_job)
rows      which rows go to which split
results   the manifest's figures, before anything is published; `inspect` runs these too
"""
