"""Normalise the names and values of attributes, and list them in messages."""

import re
import unicodedata
from collections.abc import Collection
from itertools import islice


def normalize_text(text: str) -> str:
    """Return `text` in NFC with single spaces. "3.0" and "3,00", as spreadsheets write 3, become "3"."""
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", " ".join(unicodedata.normalize("NFC", text).split()))


def split_words(name: str) -> list[str]:
    """Return the words of `name` in lower case: ["photo", "id"] for "photo_id", "Photo ID" or "photoId2"."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def format_list(items: Collection[str], limit: int = 30) -> str:
    """Join the first `limit` of `items` with commas, and count the others."""
    text = ", ".join(islice(items, limit))
    return f"{text} and {len(items) - limit:,} more" if len(items) > limit else text
