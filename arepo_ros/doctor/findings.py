"""What the checks return."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """One line of the doctor's report: what a check found, and how to mend it."""

    level: Literal["ok", "warning", "error"]  # an error must be fixed before a job
    check: str
    found: str
    fix: str = ""
