"""A transform and a model in one folder, and the servers that score requests with it."""
