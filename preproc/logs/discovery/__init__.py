"""Which files hold the logs, in which order, and as which day or split."""
