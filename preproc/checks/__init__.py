"""Checks on a finished dataset: results that are valid, but hardly what the user meant.

`samples.py` looks at the logs while they are at hand, and the manifest keeps what it finds. From then on
`warnings.py` needs only the dataset, so `prepare` and `inspect` give the same warnings.
"""
