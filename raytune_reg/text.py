"""Text files as editors and spreadsheets save them."""

from pathlib import Path

from bs4.dammit import UnicodeDammit


def read_text(path: Path) -> str:
    """By its byte order mark, or else as UTF-8, or else as Windows' western code page."""
    return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
