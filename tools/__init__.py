"""Scripts that train the weights shipped in the package."""
