"""Looking at a finished dataset: `verify` checks it, `inspect` reports on it, and `compare` finds drift."""
