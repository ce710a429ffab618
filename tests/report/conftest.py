from browser import browser, page  # noqa: F401
