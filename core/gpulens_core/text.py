"""Text for people to read."""

import re

_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def printable(text: str) -> str:
    """The text with control characters spelled out, so that it cannot steer a terminal or forge a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def inert(cell: str) -> str:
    """A spreadsheet runs text that begins like a formula, even in quotes, but not after an apostrophe."""
    return _FORMULA.sub(r"\1'", printable(cell))


def as_text(name: str) -> str:
    """A name from the command line or the system may hold bytes that are no text, which JSON cannot."""
    return name.encode(errors="surrogateescape").decode(errors="replace")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    if seconds < 48 * 3600:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 86_400:.1f} days"


def size(count: float) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:,.0f} MiB"
