"""Model training. Each stage is a map-reduce over shards of the corpus."""

from superfactor.training.recipe import Recipe, read_recipe
from superfactor.training.stages import train

__all__ = ["Recipe", "read_recipe", "train"]
