"""Labels in file names, as in cat.0.jpg."""

import re
from collections import Counter
from collections.abc import Sequence

from lookalike.data.layout.pictures import base_of
from lookalike.errors import LookalikeError, Way, listed

_USUAL_PATTERNS = ("^([^0-9]+?)[ ._-]*[0-9]", "^[0-9]+[ ._-]+([^0-9]+)[.]", "^([^ ._-]+)[ ._-]")
_CAMERAS = re.compile(r"img|image|dsc[a-z]?|pxl|photo|pic|p|screenshot.*|whatsapp.*", re.IGNORECASE)


def captured(pattern: str, names: Sequence[str], flag: str) -> list[str | None]:
    """What the pattern's parentheses match in each name, or else the whole match."""
    try:
        matches = map(re.compile(pattern).search, names)
    except re.error as error:
        raise LookalikeError(f"{flag} is no regular expression ({error}): mend it.") from error
    return [match and ("/".join(filter(None, match.groups())) or match[0]) for match in matches]


def labels_in_names(pattern: str, names: Sequence[str]) -> list[str | None]:
    """The pattern is for a file's own name or, if it matches none of those, for its path."""
    for texts in (list(map(base_of, names)), names):
        if any(labels := captured(pattern, texts, "--label-pattern")):
            return labels
    raise LookalikeError(f"--label-pattern matches no file, such as {names[0]}: mend it.")


def offer_pattern(names: Sequence[str]) -> list[Way]:
    """A pattern that sorts the names into classes, if a usual one does."""
    bases = list(map(base_of, names))
    for pattern in _USUAL_PATTERNS:
        counts = Counter(filter(None, captured(pattern, bases, "")))
        if 2 <= len(counts) <= counts.total() / 2 and not any(map(_CAMERAS.fullmatch, counts)):
            meaning = f"For {listed(sorted(counts))}, from the files' names"
            return [Way(meaning, ("--label-pattern", pattern))]
    return []
