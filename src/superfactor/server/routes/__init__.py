"""The routes under /v1. Each parses a request, calls the library and returns its result."""
