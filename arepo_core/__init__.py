"""The method, which needs no ROS. CONTRIBUTING.md says what each folder holds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from arepo_core.errors import InputError
    from arepo_core.job.controller import Controller
    from arepo_core.workcell import Workcell

__all__ = ["Controller", "InputError", "Workcell"]

_MODULES = {"Controller": "job.controller", "InputError": "errors", "Workcell": "workcell"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that each process loads only the parts that it runs."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
