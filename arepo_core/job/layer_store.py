"""The files in which an unfinished layer outlives the graph."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from arepo_core.errors import InputError
from arepo_core.job.unfinished import UnfinishedLayer
from arepo_core.storage.writing import replace_file
from arepo_core.workcell import Workcell


class LayerStore:
    """Saves and loads the unfinished layer.

    One layer for each `owner` and size of surface, so that no other key's edit can orphan it.
    Files of format 1 were named by a hash of all the surface's keys: any that fits the grid counts.
    """

    def __init__(self, folder: Path, owner: str, cell: Workcell) -> None:
        self._cell, surface = cell, cell.surface
        self.path = folder / f"layer-{owner}-{surface.width:.3f}x{surface.height:.3f}.safetensors"
        hashed = folder.glob(f"layer-{owner}-{'[0-9a-f]' * 12}.safetensors")
        self._older = sorted(hashed, key=lambda path: -path.stat().st_mtime)
        self._source = self.path

    def load(self) -> UnfinishedLayer | None:
        """None if there is none, or a damaged one that a level surface can do without."""
        shape = self._cell.surface.shape
        for path in filter(Path.is_file, (self.path, *self._older)):
            try:
                stored = load(path.read_bytes())
                rows, columns = stored.get("shape", shape)
                layer = UnfinishedLayer.unpack(stored["layer"], (rows, columns))
                damaged = layer is None and path == self.path
            except (OSError, KeyError, ValueError, SafetensorError):
                layer, damaged = None, True
            if layer:
                self._source = path
                return layer.on_grid(shape)
            if damaged and self._cell.surface.counts_thickness:  # going on would double the layer
                raise InputError(
                    f"cannot read the unfinished layer {path}; delete it to begin a new layer"
                )
        return None

    def save(self, layer: UnfinishedLayer | None) -> None:
        """None removes the record."""
        if layer is None:
            self.path.unlink(missing_ok=True)
        else:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            shape = np.array(layer.estimate.shape)
            replace_file(self.path, save({"layer": layer.pack(), "shape": shape}))
        if self._source != self.path:
            self._source.unlink(missing_ok=True)
            self._source = self.path
