"""A compact repr for results, which may contain thousands of draws."""


def format_repr(result: object, **fields: object) -> str:
    """Return a repr such as '<Metrics eer=0.2222, targets=4>', omitting `fields` that are None."""
    parts = (
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value!r}"
        for name, value in fields.items()
        if value is not None
    )
    return f"<{type(result).__name__} {', '.join(parts)}>"
