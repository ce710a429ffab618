"""Error rates, detection costs and their confidence intervals, computed from arrays."""
