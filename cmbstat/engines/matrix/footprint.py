"""What a job of the matrix engine holds and does, known before it starts."""

from dataclasses import dataclass

from cmbstat.model import Model


@dataclass(frozen=True)
class Footprint:
    """Counts of numbers: held at once in memory, and written in all as tiles."""

    samples: int
    held: float
    written: float
    flops: float

    @classmethod
    def of_factors(cls, model: Model) -> "Footprint":
        """Every stage of `Factors`."""
        sizes = sorted(member.size for member in model.members)
        total = sum(sizes)
        if len(sizes) != 2:
            return cls(total, total**2, 1.5 * total**2, total**3 / 3)
        small, large = sizes
        checks = sum(one.size**3 for one in model.members if not one.noise.is_diagonal) / 3
        flops = checks + large**3 / 3 + small * large * (large + 2 * small) + 4 * small**3 / 3
        held = large**2 + small * large + 3 * small**2
        return cls(total, held, 1.5 * large**2 + 3 * small * large + 3.5 * small**2, flops)

    @classmethod
    def of_family(cls, model: Model, bands: int) -> "Footprint":
        """A fit of `bands` amplitudes in about three steps, and the expansion about it."""
        total = sum(member.size for member in model.members)
        return cls(
            total,
            (bands + 4.5) * total**2,
            (2 * bands + 8) * total**2,
            (4 + 1.4 * bands) * total**3,
        )
