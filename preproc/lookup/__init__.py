"""Finding tokens and keyed rows in flat memory, which processes map and share."""
