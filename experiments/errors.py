"""The error and the warning that the `eqlayers` command reports without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something the user can put right: a file, an option or a combination of options."""


class UnfinishedRunWarning(UserWarning):
    """A model was loaded from a run that was interrupted, or is still training."""


def suggestion(received: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or lists the names when none is close."""
    names = list(known)
    if close := get_close_matches(received, names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Expected one of {listing(names)}."


def listing(names: Iterable[str], limit: int = 20) -> str:
    """Quoted names, cut off after `limit`."""
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:limit]) + (f" and {len(quoted) - limit} more" if len(quoted) > limit else "")
