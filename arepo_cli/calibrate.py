"""`arepo calibrate`: fit a workcell to scans of the real set-up."""

from json import dumps
from pathlib import Path

PLACEMENTS = {
    "edges": "by its edges, with the origin at the lower left of the image",
    "corner": "by the given corner",
    "centre": "in the image's centre, as no whole rectangle is in view (see --corner)",
}
BORDERS = {
    True: "kept, so that a job notices if the camera has moved",
    False: "no ground beyond the overspray is in view, so a moved camera will go unnoticed",
}


def calibrate(
    workcell: Path,
    out: Path,
    info: tuple[Path, ...] = (),
    scan: tuple[Path, ...] = (),
    corner: tuple[float, float] | None = None,
    along: tuple[float, float] | None = None,
    before: tuple[Path, ...] = (),
    after: tuple[Path, ...] = (),
    duration: float | None = None,
    line: bool = False,
    pumped_flow: float | None = None,
    json: bool = False,
) -> None:
    """Find the surface and the camera's pose in a scan, and fit the spray to a test deposit.

    Args:
        workcell: The workcell file to start from. Its other keys and its comments are kept.
        out: The workcell file to write; it may be the same one.
        info: The camera_info file of a depth camera, or those of the left and right cameras.
        scan: The bare surface, to find the pose from: a depth image, or left and right images.
        corner: The pixel U V of the scan that shows the origin, where the edges cannot.
        along: A pixel U V of the scan on the x axis.
        before: The surface before the test spray: images, or without --info a .npy heightmap.
            By default, --scan.
        after: The surface after the test spray, in the same form.
        duration: How long the valve was open, in s.
        line: The nozzle moved along one straight line at a steady speed; otherwise it stood still.
        pumped_flow: What left the nozzle, in m^3/s. Rebound can be fitted only with this.
        json: Print the figures as one JSON object.
    """
    from arepo_core.calibration.agreement import check_spray
    from arepo_core.calibration.footprint import fit_deposit, fit_spray
    from arepo_core.calibration.workcell_file import with_settings, write_workcell
    from arepo_core.errors import InputError
    from arepo_core.perception.camera import Calibration
    from arepo_core.perception.camera_files.images import read_scan
    from arepo_core.perception.offline import scan_heights
    from arepo_core.workcell import Workcell

    spraying = bool(before or after or line) or duration is not None or pumped_flow is not None
    if not (scan or spraying):
        raise InputError("give --scan to find the pose, or --before, --after and --duration")
    if spraying and not ((before or scan) and after and duration is not None):
        raise InputError("fitting the spray needs --before (or --scan), --after and --duration")
    if (corner or along) and not scan:
        raise InputError("--corner and --along are pixels of --scan, which is missing")
    cell = Workcell.load(workcell)
    cameras = [Calibration.load(path, cell.camera.rectified) for path in info]
    settings: dict[str, dict[str, object]] = {}
    figures: dict[str, object] = {}
    lines = []

    if scan:
        from arepo_core.calibration.surface import locate_surface  # Open3D is slow to import

        images = read_scan(scan, len(cameras), "--scan")
        found = locate_surface(cell, cameras, images, corner, along, must_agree=True)
        settings |= found.settings
        cell = with_settings(cell, settings)
        figures |= settings["surface"] | settings["camera"]
        figures |= {
            "reference": found.reference is not None,
            "placed_by": found.placed_by,
            "seen_percent": 100 * found.seen,
            "relief_mm": 1000 * found.relief,
        }
        lines += [
            f"surface: {found.size[0]:g} x {found.size[1]:g} m, {PLACEMENTS[found.placed_by]}; "
            f"{found.seen:.0%} seen, {1000 * found.relief:.1f} mm rms off its plane",
            f"camera: position {figures['position']}, orientation {figures['orientation']}",
            f"border: {BORDERS[found.reference is not None]}",
        ]
    if duration is not None:
        bare = scan_heights(cell, before or scan, cameras, "--before")
        deposit = fit_deposit(
            cell.surface, bare, scan_heights(cell, after, cameras, "--after"), line
        )
        spray = fit_spray(deposit, duration, pumped_flow, cell.spray.rebound)
        check_spray(cell, deposit, spray, metered=pumped_flow is not None)
        fitted = spray.model_dump(exclude_unset=True)
        settings["spray"] = {key: float(f"{value:.4g}") for key, value in fitted.items()}
        figures |= settings["spray"] | {
            "placed_flow": spray.placed_flow,
            "centre": deposit.centre,
            "length": deposit.length,
            "exponent": deposit.exponent,
            "ovality": deposit.ovality,
            "peak_mm": 1000 * deposit.peak,
            "misfit_mm": 1000 * deposit.misfit,
        }
        kept = " (kept; --pumped-flow fits it)" if pumped_flow is None else ""
        lines += [
            f"deposit: {1000 * deposit.volume:.3g} L about ({deposit.centre[0]:.3f}, "
            f"{deposit.centre[1]:.3f}) m, {1000 * deposit.peak:.1f} mm high, "
            f"{1000 * deposit.misfit:.1f} mm rms off the fit",
            f"spray: sigma {spray.sigma:.4g} m, flow {spray.flow:.4g} m^3/s, "
            f"rebound {spray.rebound:.3f}{kept}",
        ]
    write_workcell(workcell, out, settings)
    print(dumps(figures) if json else "\n".join([*lines, f"wrote {out}"]))
