"""Benchmarks of Superfactor against other toolkits: `python -m benchmarks --help`."""
