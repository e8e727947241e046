"""The footprint and the flow, from heightmaps before and after a test spray."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.optimize import least_squares
from scipy.special import gamma

from arepo_core.errors import InputError
from arepo_core.perception.camera import Floats
from arepo_core.perception.noise import cell_noise
from arepo_core.spray.deposit import bell
from arepo_core.workcell import Spray, Surface

MIN_SIGNAL = 8  # the deposit's peak, in standard deviations of the noise
MIN_PEAK = 0.0005  # m; a floor for scans that have no noise
MIN_ON_SURFACE, MIN_SEEN = 0.95, 0.6  # shares of the deposit's volume
MAX_MISFIT = 0.12  # rms over the deposit, as a share of its peak
MAX_OVALITY = 1.7  # a longer spot was laid by a moving nozzle
MAX_EXCESS = 1.1  # placed over pumped flow; the rest is put down to errors of measurement
MAX_REBOUND = 0.6  # dry mix overhead loses about half
MAX_SAMPLES, LINE_POINTS = 3000, 48  # cells in the fit, and steps along a line; more only slow it


@dataclass(frozen=True)
class Deposit:
    """The shape that fits a test spray best."""

    volume: float  # m^3
    sigma: float  # m, of the Gaussian with the footprint's second moment
    centre: tuple[float, float]  # m
    length: float  # m that the nozzle travelled; 0 for a spot
    peak: float  # m
    exponent: float  # of the profile exp(-r^exponent): 2 for a Gaussian, more for a flat top
    ovality: float  # a spot's length over its width; a line cannot show it, and gives 1
    misfit: float  # m, rms over the deposit


def fit_deposit(surface: Surface, before: Floats, after: Floats, line: bool = False) -> Deposit:
    """Fit one spot, or one straight line at steady speed, to two heightmaps [rows, columns] in m.

    A Gaussian fitted to a flat top would be too wide and hold too much, so the profile's
    exponent is fitted too. So is a plane, for the camera's drift between the scans.
    """
    rise = _difference(surface, before, after)
    seen = np.isfinite(rise)
    x, y = np.meshgrid(surface.x.astype(float), surface.y.astype(float))
    xy = np.stack([x, y], -1)
    core, peak, noise = _find_core(rise)
    start = _first_guess(xy[core], peak, surface, line)

    near = ndimage.distance_transform_edt(~core, surface.pitch[::-1]) < 5 * np.exp(start[3])
    chosen = np.flatnonzero(seen & near)
    chosen = np.random.default_rng(0).permutation(chosen)[:MAX_SAMPLES]
    points, heights = xy.reshape(-1, 2)[chosen], rise.ravel()[chosen]
    ground = np.column_stack([np.ones(len(points)), points - start[:2]])

    def residual(values: Floats) -> Floats:
        return (_heights(values[:7], points, line) + ground @ values[7:] - heights) / peak

    reach, size = np.exp(start[3]), max(surface.width, surface.height)
    lower = [-size, -size, start[2] - 3, start[3] - 2, 1, -np.inf, -np.inf, *[-np.inf] * 3]
    upper = [2 * size, 2 * size, start[2] + 3, start[3] + 2, 12, np.inf, np.inf, *[np.inf] * 3]
    stretch = reach if line else 0.3
    fit = least_squares(
        residual,
        np.append(start, np.zeros(3)),
        bounds=(lower, upper),
        x_scale=[reach, reach, 1, 1, 2, stretch, stretch, peak, peak / reach, peak / reach],
        loss="cauchy",  # a puff that reads as surface must not pull
        f_scale=max(0.1, 3 * noise / peak),
        max_nfev=50,
    )
    values, model = fit.x[:7], _heights(fit.x[:7], xy, line)
    under = model.ravel()[chosen] > 0.1 * peak
    misses = np.abs(fit.fun[under]) * peak if under.any() else np.array([peak])
    elongation = float(np.hypot(*values[5:]))
    deposit = Deposit(
        volume=float(np.exp(values[2])),
        # A cell's height is a mean over the cell, which widens what it shows.
        sigma=float(np.sqrt(max(np.exp(2 * values[3]) - surface.cell_area / 12, 0))),
        centre=(float(values[0]), float(values[1])),
        length=elongation if line else 0.0,
        peak=float(model.max()),
        exponent=float(values[4]),
        ovality=1.0 if line else float(np.exp(2 * elongation)),
        misfit=float(np.sqrt(np.mean(misses.clip(max=np.quantile(misses, 0.95)) ** 2))),
    )
    _check(deposit, model * surface.cell_area / deposit.volume, seen, surface, noise)
    return deposit


def fit_spray(deposit: Deposit, duration: float, pumped: float | None, rebound: float) -> Spray:
    """The spray that laid `deposit` in `duration` s.

    With the `pumped` flow in m^3/s, rebound is what did not stay. Without it, `rebound` is kept.
    """
    if not 0 < duration < np.inf:
        raise InputError(f"the spray's duration must be a positive number of s, not {duration:g}")
    placed = deposit.volume / duration
    if pumped is None:
        return Spray(sigma=deposit.sigma, flow=placed / (1 - rebound), rebound=rebound)
    if not (1 - MAX_REBOUND) * pumped <= placed <= MAX_EXCESS * pumped:
        raise InputError(
            f"{placed:.3g} m^3/s stayed on the surface, which a pumped flow of {pumped:g} m^3/s "
            "cannot explain; check its unit and the duration, or leave it out"
        )
    return Spray(sigma=deposit.sigma, flow=max(pumped, placed), rebound=max(1 - placed / pumped, 0))


def _difference(surface: Surface, before: Floats, after: Floats) -> Floats:
    for name, heights in (("before", before), ("after", after)):
        if heights.shape != surface.shape:
            raise InputError(
                f"the scan {name} has shape {heights.shape}; the workcell's is {surface.shape}"
            )
    seen = np.isfinite(before) & np.isfinite(after) & surface.mask
    if seen.sum() < max(0.2 * surface.mask.sum(), 16):
        raise InputError(
            f"only {seen[surface.mask].mean():.0%} of the surface is seen in both scans; check "
            "the camera's pose, and let the dust settle"
        )
    rise = np.subtract(after, before, where=seen, out=np.full(seen.shape, np.nan))
    if np.nanmax(np.abs(rise)) > 2:
        raise InputError("the scans differ by over 2 m; heightmaps must be in metres")
    return rise - np.nanmedian(rise)


def _find_core(rise: Floats) -> tuple[NDArray[np.bool_], float, float]:
    """The cells above half the deposit's height, that height, and one cell's noise, in m."""
    noise = cell_noise(rise)
    nearest = ndimage.distance_transform_edt(
        np.isnan(rise), return_distances=False, return_indices=True
    )
    smooth = ndimage.median_filter(rise[tuple(nearest)], 3)
    peak, pit, least = smooth.max(), -smooth.min(), max(MIN_SIGNAL * noise, MIN_PEAK)
    if pit > max(peak, least):
        raise InputError(f"the surface sank by {1000 * pit:.1f} mm: the scans seem to be swapped")
    if peak < least:
        raise InputError(
            f"no deposit found: the surface rose by {1000 * peak:.1f} mm at most, and "
            f"{1000 * least:.1f} mm is needed; spray for longer, within camera.height_range"
        )
    labels, _ = ndimage.label(smooth > peak / 2, np.ones((3, 3)))
    volumes = np.bincount(labels.ravel(), (smooth * (labels > 0)).ravel())
    if np.sort(volumes)[-2] > volumes.max() / 3:
        raise InputError("the scans show more than one deposit; spray one spot or one line")
    core = labels == volumes.argmax()
    return core, float(smooth[core].max()), noise


def _first_guess(core: Floats, peak: float, surface: Surface, line: bool) -> Floats:
    """Values for `_heights`, from the centres [n, 2] of the cells above half the peak."""
    offsets = core - core.mean(0)
    spread, axes = np.linalg.eigh(
        offsets.T @ offsets / len(core) + np.eye(2) * surface.cell_area / 12
    )
    sigma, length = 1.6 * np.sqrt(spread[0]), np.sqrt(12 * (spread[1] - spread[0]))
    volume = 1.2 * peak * len(core) * surface.cell_area
    stretch = axes[:, 1] * max(length, sigma) if line else np.zeros(2)
    return np.array([*core.mean(0), np.log(volume), np.log(sigma), 2, *stretch])


def _heights(values: Floats, points: Floats, line: bool) -> Floats:
    """The deposit in m at `points` [..., 2].

    `values` are its centre's x and y, the logarithms of its volume and sigma, its exponent, and
    two more: a line's extent along x and y, or a spot's strain along the axes and the diagonals.
    """
    volume, sigma, exponent = np.exp(values[2]), np.exp(values[3]), values[4]
    radius = sigma * np.sqrt(2 * gamma(2 / exponent) / gamma(4 / exponent))
    top = volume * exponent / (2 * np.pi * radius**2 * gamma(2 / exponent))
    (x, y), (a, b) = np.moveaxis((points - values[:2]) / radius, -1, 0), values[5:7]
    if not line:
        strain = np.hypot(a, b) + 1e-9
        squared = np.cosh(2 * strain) * (x * x + y * y)
        squared -= np.sinh(2 * strain) / strain * (a * (x * x - y * y) + 2 * b * x * y)
        return top * _profile(squared.clip(0), exponent)
    # Integrated over only the stretch of the line that reaches each point, however long it is.
    length = np.hypot(a, b) + 1e-9
    along, across, half = (a * x + b * y) / length, (a * y - b * x) / length, length / radius / 2
    reach = 9 ** (1 / exponent)
    low, high = (np.clip(end - along, -reach, reach) for end in (-half, half))
    steps = low[..., None] + (high - low)[..., None] * (np.arange(LINE_POINTS) + 0.5) / LINE_POINTS
    profile = _profile(steps**2 + across[..., None] ** 2, exponent)
    return top * profile.mean(-1) * (high - low) / (2 * half)


def _profile(squared: Floats, exponent: float) -> Floats:
    """exp(-r^exponent) from r^2: the spray's own bell at an exponent of 2, flatter above that."""
    return np.sqrt(np.pi) * bell(squared ** (exponent / 4), np.sqrt(0.5))


def _check(
    deposit: Deposit, shares: Floats, seen: NDArray[np.bool_], surface: Surface, noise: float
) -> None:
    """`shares` [rows, columns] is the part of the deposit's volume in each cell."""
    if deposit.sigma < 0.6 * max(surface.pitch):
        raise InputError(
            f"the footprint's sigma of about {deposit.sigma:.2g} m is too small for the cells; "
            "lower surface.resolution to half of that"
        )
    if shares[surface.mask].sum() < MIN_ON_SURFACE:
        raise InputError("the deposit runs off the surface's edge; spray nearer to the middle")
    if shares[seen].sum() < MIN_SEEN:
        raise InputError(
            f"only {shares[seen].sum():.0%} of the deposit is seen in both scans; move the arm "
            "away, let the dust settle, and keep the deposit within camera.height_range"
        )
    if deposit.ovality > MAX_OVALITY:
        raise InputError(
            f"the deposit is {deposit.ovality:.1f} times as long as wide, which is no spot; "
            "if the nozzle moved, fit a line (--line)"
        )
    if deposit.misfit > MAX_MISFIT * deposit.peak + 1.5 * noise:
        raise InputError(
            f"the deposit is {1000 * deposit.misfit:.1f} mm rms off the best fit; it must be one "
            "spot, or one straight line at a steady speed, that has not slumped"
        )
