"""Undoing what editors, keyboards and web pages do to a file of keys and numbers."""

import json
import re
import unicodedata

LOOKALIKES = {
    **dict.fromkeys("\u2018\u2019", "'"),
    **dict.fromkeys("\u201c\u201d\u201e", '"'),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-"),
    **{chr(0xFEE0 + code): chr(code) for code in range(0x21, 0x7F)},  # full-width forms
}


def as_meant(data: bytes) -> str:
    """The text with plain spaces, quotes, minus signs and line ends. Comments stay as typed."""
    lines = data.decode(json.detect_encoding(data), "replace").splitlines()
    return "".join(re.sub(r"^[^#]+", _plain, line).expandtabs() + "\n" for line in lines)


def _plain(keys_and_values: re.Match[str]) -> str:
    return re.sub(r"[^\t -~]", lambda odd: _plain_character(odd[0]), keys_and_values[0])


def _plain_character(character: str) -> str:
    space_or_invisible = {"Zs": " ", "Cf": ""}
    category = unicodedata.category(character)
    return space_or_invisible.get(category, LOOKALIKES.get(character, character))
