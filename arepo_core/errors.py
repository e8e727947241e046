"""The error that a user can put right."""

from pydantic import ValidationError


class InputError(ValueError):
    """Bad input. The message is one line that names the cause."""


def check_seed(seed: int) -> int:
    if not 0 <= seed < 1 << 31:
        raise InputError(f"a seed must be from 0 to {(1 << 31) - 1}; got {seed}")
    return seed


def describe(error: ValidationError) -> str:
    """Every complaint of a failed validation on one line, each behind its dotted key."""
    complaints = []
    for item in error.errors():
        key = ".".join(str(part) for part in item["loc"])
        text = item["msg"].removeprefix("Value error, ")
        if item["type"] == "extra_forbidden":
            text = _unknown(str(item["loc"][-1]))
        elif item["type"] == "missing":
            text = "missing"
        elif item["type"] == "model_type":
            text = "expected keys with values"
        elif not isinstance(item["input"], dict):
            text += f" (got {item['input']!r:.40})"
        complaints.append(f"{key}: {text}" if key else text)
    return " ".join("; ".join(complaints).split())


def _unknown(key: str) -> str:
    """Inside braces, YAML takes `1,6` for 1 and the key 6, and `width:1` for one word."""
    if key[:1].isdigit():
        return "unknown key; write decimals with a point, not a comma"
    if ":" in key or "=" in key:
        return "unknown key; write a colon and a space between a key and its value"
    return "unknown key" if key.isascii() else f"unknown key, spelt {key!a}"
