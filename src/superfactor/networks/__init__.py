"""Pretrained networks: the registry that describes them, and the store that holds them."""
