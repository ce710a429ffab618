"""Embedders: from speech to vectors whose product is a score. `base.py` has the protocols."""
