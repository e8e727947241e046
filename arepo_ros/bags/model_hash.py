"""Naming a model by its weights."""

import hashlib
from pathlib import Path

from arepo_core.policy.model import WEIGHTS
from arepo_core.storage.user_files import shipped, user_path


def model_hash(folder: Path | None) -> str:
    """Of the model in `folder`, or of the shipped one. Empty if there is none to read."""
    path = (user_path(folder) if folder else shipped("models/arepo")) / WEIGHTS
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
