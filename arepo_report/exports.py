"""A report's files for other programs: the surface as a mesh, and the figures as tables."""

import csv
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import open3d
from numpy.typing import NDArray

from arepo_core.storage.writing import replace_file
from arepo_core.workcell import Surface
from arepo_report.figures import FIGURES


def write_mesh(surface: Surface, heights: NDArray, source: str, path: Path) -> None:
    """A PLY with a vertex at each cell's centre, in m in work_surface. Its header names `source`.

    The openings are cut out, and so are the cells whose height is NaN.
    """
    vertices = np.stack([*np.meshgrid(surface.x, surface.y), heights], -1).reshape(-1, 3)
    index = np.arange(heights.size).reshape(heights.shape)
    a, b, c, d = index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]
    triangles = np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)
    mesh = open3d.geometry.TriangleMesh(
        open3d.utility.Vector3dVector(vertices.astype(float)),
        open3d.utility.Vector3iVector(triangles.astype(np.int32)),
    )
    mesh.remove_vertices_by_mask((np.isnan(heights) | ~surface.mask).ravel().tolist())
    mesh.compute_vertex_normals()
    # Open3D warns on standard output, which is for results alone.
    with open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error):
        if not open3d.io.write_triangle_mesh(path.resolve(), mesh):
            raise OSError(f"cannot write {path}")
    comment = f"comment heights from {source}\nelement".encode()
    path.write_bytes(path.read_bytes().replace(b"element", comment, 1))


def write_figures(results: Sequence[Mapping[str, Any]], path: Path) -> None:
    """One row for each job and basis, the most trustworthy first."""
    rows = [
        {"bag": _text(result.get("bag", "")), "job": result.get("job", 1), "basis": basis}
        | {key: figures.get(key, result[key]) for key in FIGURES}
        | {"verdict": result["verdict"], "reason": _text(result["reason"])}
        for result in results
        for basis, figures in result["by_basis"].items()
    ]
    write_csv(list(rows[0]), rows, path)


def write_csv(keys: Sequence[str], rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.DictWriter(file, keys)
        writer.writeheader()
        writer.writerows(rows)


def write_json(result: Mapping[str, Any], path: Path) -> None:
    replace_file(path, (json.dumps(result, indent=2) + "\n").encode())


def _text(text: str) -> str:
    """What a spreadsheet would take for a formula is written as ./text."""
    return f"./{text}" if text.startswith(("=", "+", "-", "@")) else text
