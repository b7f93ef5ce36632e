"""From a caller's inputs and options to a Plan, before any work."""
