"""Names from a model, as text that is safe to show."""


def printable(text: str) -> str:
    """`text` with control characters escaped, so that a name from a model can't drive a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
