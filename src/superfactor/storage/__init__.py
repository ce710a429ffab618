"""The SQLite file of a gallery or an archive. `schema.py` describes its tables."""
