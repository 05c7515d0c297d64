"""An approximate inverse of A = I + RᵀN⁻¹R that knows the mask and the uneven noise.

Let D be A for a full sky of uniform depth, which is diagonal, with signal-to-noise sℓ. If the
true depth is ν times that, Woodbury's identity gives A⁻¹ = D⁻¹ + D⁻¹Rᵀ T R D⁻¹, with
T = (ν/(1 − ν) + 1/(1 + sℓ))⁻¹ an operator on pixels. Where there are data T ≈ 1/ν − 1: the
pseudo-inverse of Seljebotn et al. 2019 (A&A 627, A98). Inside the mask sℓ ≈ c/ℓ(ℓ + 1), so T
needs the inverse of a Laplacian there, which one cycle of algebraic multigrid gives.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isqrt
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from cmbstat.arrays import Array, Indices
from cmbstat.fingerprint import fingerprint
from cmbstat.numerics.harmonics import Transform, mixed, resized, spread

WEAK = 0.2  # of the typical depth: such pixels count as part of the mask
DIRECT = 4000  # unknowns, which are solved for exactly
DAMPING = 0.7  # of Jacobi's smoother
KEPT_GRIDS = 6

Grids = dict[str, Any]  # Laplacians and their multigrid hierarchies, which nearby models share


class Multigrid:
    """A symmetric V-cycle on several right-hand sides at once."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        from pyamg import ruge_stuben_solver

        *fine, coarsest = ruge_stuben_solver(matrix.tocsr(), max_coarse=DIRECT).levels
        self._levels = [(one.A, one.P, one.R, DAMPING / one.A.diagonal()[:, None]) for one in fine]
        self._direct = splu(sparse.csc_array(coarsest.A), permc_spec="MMD_AT_PLUS_A")

    def solve(self, b: Array, level: int = 0) -> Array:
        if level == len(self._levels):
            return self._direct.solve(b)
        matrix, prolong, restrict, smooth = self._levels[level]
        x = smooth * b
        x += prolong @ self.solve(restrict @ (b - matrix @ x), level + 1)
        return x + smooth * (b - matrix @ x)


def laplacian(grid: Transform, pixels: Indices) -> sparse.csr_array:
    """−∇² on some pixels, with zero outside them."""
    number = np.full(grid.size, -1, np.int32)
    number[pixels] = np.arange(len(pixels))
    beside = number[grid.base.neighbors(pixels)[:, ::2]]
    rows, side = np.nonzero(beside >= 0)
    at = rows.astype(np.int32), beside[rows, side]
    joined = sparse.csr_array((np.ones(len(rows)), at), (len(pixels), len(pixels)))
    return sparse.csr_array(4 * sparse.eye_array(len(pixels)) - joined) * (grid.size / (4 * np.pi))


@dataclass(frozen=True, eq=False)
class Patch:
    """One term of the correction: a direction among the latent fields, and where it is blind.

    `direction` is D⁻¹Rᵀ along (ℓ, latent), `ratio` is sℓ, and `depth` is ν on a RING grid.
    """

    direction: Array
    ratio: Array
    depth: Array
    uneven: bool


def _coarsened(depth: Array, nside: int) -> Array:
    if 12 * nside**2 >= len(depth):
        return depth
    fine, coarse = Transform(isqrt(len(depth) // 12)), Transform(nside)
    nested = depth[fine.base.nest2ring(np.arange(fine.size))].reshape(coarse.size, -1)
    return nested.mean(axis=1)[coarse.base.ring2nest(np.arange(coarse.size))]


def _kept(grids: Grids, key: str, make: Callable[[], Any]) -> Any:
    """Only the last few are kept: a far search meets many."""
    found = grids.pop(key, None)
    grids[key] = found = make() if found is None else found
    for old in list(grids)[:-KEPT_GRIDS]:
        grids.pop(old, None)
    return found


class Correction:
    """D⁻¹Rᵀ T R D⁻¹ for one patch. Its constants gave the fewest steps on a range of masks,
    beams and depths; none of them changes a result."""

    def __init__(self, patch: Patch, grids: Grids) -> None:
        ell = np.flatnonzero(patch.ratio > 1)
        depth = _coarsened(patch.depth, 2 ** int(np.ceil(np.log2(max(ell[-1] / 2.2, 4)))))
        nside, area = isqrt(len(depth) // 12), 4 * np.pi / len(depth)
        self.lmax = min(int(ell[-1]), 3 * nside - 1)
        squared = np.maximum(ell * (ell + 1.0), 1)
        self.stiffness = float(np.quantile(patch.ratio[ell] * squared, 0.25))
        # A beam makes sℓ fall faster than c/ℓ². Diffusion on either side of the solve follows it.
        blur = 0.75 * max(np.log(self.stiffness / squared[-1]), 0) / squared[-1]
        self.sweeps = int(np.ceil(6 * blur / area - 0.3))
        self.weak = np.flatnonzero(depth < WEAK)
        # Below −1 the preconditioner would not be positive.
        self.local = np.maximum(1 / np.maximum(depth, WEAK) - 1, -0.75) * patch.uneven
        self.local[np.abs(self.local) < 0.1] = 0
        self.local[self.weak] = 1 - depth[self.weak]
        self.transform = Transform(nside, np.flatnonzero(self.local))
        self.out = spread(np.sqrt(area) * patch.direction[: self.lmax + 1, :, None])
        if len(self.weak):
            key = fingerprint(nside, self.weak)
            matrix = _kept(grids, key, lambda: laplacian(self.transform, self.weak))
            self.diffusion = matrix * (-blur / max(self.sweeps, 1))
            self.diffusion.setdiag(1 + self.diffusion.diagonal())
            # No mode needs more than the greatest sℓ, which matters where that is flat. The
            # rounding lets nearby models share the multigrid hierarchy.
            screening = self.stiffness * (depth[self.weak] + 1 / patch.ratio.max())
            screening = 2 ** np.log2(screening).round()
            self.multigrid = _kept(
                grids,
                fingerprint(key, screening),
                lambda: Multigrid(matrix + sparse.diags_array(screening)),
            )

    def _diffused(self, x: Array) -> Array:
        for _ in range(self.sweeps):
            x = self.diffusion @ x
        return x

    def __call__(self, residual: Array) -> Array:
        maps = self.transform.synthesis(
            mixed(self.out.swapaxes(0, 1), resized(residual, self.lmax))
        )
        inside = np.ascontiguousarray(maps[:, 0, self.weak].T)
        maps *= self.local
        if len(self.weak):
            solved = self._diffused(self.multigrid.solve(self._diffused(inside)))
            maps[:, 0, self.weak] += self.stiffness * solved.T
        return mixed(self.out, self.transform.adjoint(maps, self.lmax))


class Preconditioner:
    def __init__(self, diagonal: Array, patches: Sequence[Patch], grids: Grids) -> None:
        self._inverse = spread(1 / diagonal)
        needed = (p for p in patches if p.ratio.max() > 2 and np.abs(p.depth - 1).max() > 0.3)
        self._corrections = [one for p in needed if (one := Correction(p, grids)).local.any()]

    def __call__(self, residual: Array) -> Array:
        out = self._inverse * residual
        for correction in self._corrections:
            out[..., : (correction.lmax + 1) ** 2] += correction(residual)
        return out
