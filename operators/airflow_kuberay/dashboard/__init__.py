"""Ray's HTTP API: jobs, logs, packages and load."""
