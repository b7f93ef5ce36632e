"""Running a FeaturePlan over logs, on any engine, up to the shuffle. `executors.py` chooses how."""
