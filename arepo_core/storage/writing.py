"""Writing a file whole or not at all."""

from pathlib import Path


def replace_file(path: Path, content: bytes) -> None:
    """Write so that a reader, or a kill, finds the old file or the new and never a part."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)
