"""Reads text files in the encodings that editors and spreadsheets use."""

from pathlib import Path

from bs4.dammit import UnicodeDammit


def read_text(path: Path) -> str:
    """Decode a file by its byte order mark if it has one, or else as UTF-8, or else as Windows-1252."""
    return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
