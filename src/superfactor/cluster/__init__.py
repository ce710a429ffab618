"""The map-reduce executor for Dask clusters."""

from superfactor.cluster.executor import Cluster

__all__ = ["Cluster"]
