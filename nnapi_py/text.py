"""Names from a model, and what another machine prints, as text that is safe to show."""


def printable(text: str, keep: str = "") -> str:
    """`text` with control characters escaped, but for those in `keep`, so that it can't drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in keep else repr(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    """As `printable`, with its line breaks and tabs kept."""
    return printable(text, "\n\t")
