"""Whether two datasets share enough sky for one to say anything about the other."""

import numpy as np

from cmbstat import Comparison, Model
from cmbstat_plugins.residuals.scanning.surface import ENGINE_ERROR

LEAST_SHARED = 0.5  # of ⟨β⟩0, where β's standard deviation falls to about 1


def share_sky(pair: Comparison, model: Model) -> bool:
    """By the ⟨β⟩0 that the sky alone gives: what sharing it adds to the likelihood of zeros."""
    zeros = [np.zeros_like(one) for one in pair.data]
    models = [model, model.with_field(shared=0.0)]
    joint, apart = pair.engine.log_likelihood(models, zeros, ENGINE_ERROR).value
    return bool(joint - apart >= LEAST_SHARED)


def too_little(pair: Comparison, purpose: str) -> str:
    return (
        f"{pair.a.label} and {pair.b.label} have too little signal in common to {purpose}: either "
        "they barely overlap, or noise hides the sky."
    )
