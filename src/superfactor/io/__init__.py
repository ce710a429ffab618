"""File input and output. No other package depends on a file format."""
