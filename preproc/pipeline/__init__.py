"""Running a FeaturePlan over logs, on any engine. `build.py` has the stages in order.

derive    reads the logs, filters and splits the rows, and runs the steps that need nothing fitted
fit       finds the statistics that the other steps need
(engine)  counts and looks up each vocabulary's tokens, which it gets as a stream
assemble  joins the ids to the other values, on the way into the shuffle
"""
