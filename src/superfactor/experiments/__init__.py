"""End-to-end experiments, from input files to a report: evaluate, compare, study and run."""
