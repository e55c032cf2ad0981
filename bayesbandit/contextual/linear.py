"""Bayesian linear regression for each arm, with one unknown noise variance."""

from typing import TYPE_CHECKING, Self

import numpy as np

from bayesbandit._utils.typing import Array, Floats
from bayesbandit._utils.validation import validate_range
from bayesbandit.contextual.regression import Regression
from bayesbandit.numerics.backend import get_array_namespace
from bayesbandit.posteriors.arms import ArmIndices, ArmsSpec
from bayesbandit.posteriors.base import Posterior, RewardModel
from bayesbandit.posteriors.normal_inverse_gamma import NormalInverseGamma

if TYPE_CHECKING:
    import pandas as pd

PRIOR_SHAPE = 2.0
INTERCEPT_PRIOR_SCALE = 1000.0
DEFAULT_NOISE = 0.5  # the largest standard deviation of a reward in [0, 1]
MAX_NOISE_TO_REWARD_RATIO = 3.0


class Linear(Regression):
    """Gaussian rewards whose mean is linear in the context. `given(context)` returns a `NormalInverseGamma`.

    The intercept's prior is nearly flat, and the arms share the noise variance. Otherwise an arm with few pulls would
    keep a narrow posterior near 0, and would never be chosen again if the rewards are far from 0 or vary widely.

    Parameters
    ----------
    features : int or DataFrame
        Number of features, or a table of typical contexts, which sets the standardization and the categories.
    arms : int or iterable of str, default 2
        Number or names of the arms.
    spread : float, default 1
        Prior standard deviation of each weight, in units of the noise: a ridge penalty of `1 / spread**2`.
    noise : float, optional
        Prior estimate of the standard deviation of the noise, with the weight of four rewards. The default is 0.5, or
        three times the root mean square of the rewards so far if that is smaller and not 0.
    """

    data_fields = ("shape", "scale", "noise")

    noise: Array
    """Shape (). It is 0 for the default, whose term is not in `scale`, because it changes with the rewards."""

    shape: Array
    scale: Array
    """Shape (K,), equal for all arms: the noise variance is InverseGamma(shape, scale + the default prior's term)."""

    arm_fields = (*Regression.arm_fields, "shape", "scale")

    def __init__(
        self, features: int | pd.DataFrame, arms: ArmsSpec = None, *, spread: float = 1.0, noise: float | None = None
    ) -> None:
        self.noise = np.array(0.0 if noise is None else validate_range("noise", noise, 0, np.inf, "()"))
        super().__init__(features, arms, spread)

    def build_conditional_posterior(self, loc: Array, variance: Array) -> Posterior:
        scale = self.scale + PRIOR_SHAPE * self._estimate_default_variance()
        return NormalInverseGamma.construct_unchecked(
            {"loc": loc, "count": 1 / variance, "shape": self.shape, "scale": scale}
        )

    def compute_update_terms(self, loc: Array, variance: Array, reward: Array) -> tuple[Array, Array, Array]:
        variance_ratio = 1 / (1 + variance)
        return (reward - loc) * variance_ratio, variance_ratio, variance_ratio

    def _accumulate_statistics(self, is_pulled: Array, reward: Array, loc: Array, variance: Array) -> dict[str, Array]:
        scale = self.scale + (reward - loc) ** 2 / (2 + 2 * variance)
        fields = super()._accumulate_statistics(is_pulled, reward, loc, variance)
        # An arm's first reward only determines its intercept, so it says nothing about the noise.
        has_residual = (is_pulled * (self.pulls > 0)).sum(axis=0)
        return fields | {"shape": self.shape + 0.5 * has_residual, "scale": scale}

    def discount_evidence(self, prior: Self, decay_factor: Array) -> Self:
        """Interpolate the precision towards the prior's, in time cubic in the features. JAX-traceable."""
        xp = get_array_namespace(self.pulls)
        prior_fraction = 1 - decay_factor
        factor = xp.moveaxis(self.covariance_factor, (1, 2), (-2, -1))  # batch axes go before the matrix axes
        weights = xp.moveaxis(self.weights, 1, -1)
        weight_count = factor.shape[-1]
        prior_scales = xp.where(xp.arange(weight_count) == 0, INTERCEPT_PRIOR_SCALE, xp.asarray(self.spread)[..., None])
        penalty = xp.asarray(prior_fraction)[..., None] / prior_scales**2
        retained_precision = xp.asarray(decay_factor)[..., None, None] * xp.eye(weight_count)
        cholesky = xp.linalg.cholesky(retained_precision + factor.mT @ (penalty[..., None] * factor))
        factor = xp.linalg.solve(cholesky, factor.mT).mT
        new_weights = weights - (factor @ (factor.mT @ (penalty * weights)[..., None]))[..., 0]
        scale_increment = (penalty * weights * new_weights).sum(axis=(0, -1)) / 2
        return self.replace(
            covariance_factor=xp.moveaxis(factor, (-2, -1), (1, 2)),
            weights=xp.moveaxis(new_weights, -1, 1),
            shape=decay_factor * self.shape + prior_fraction * PRIOR_SHAPE,
            scale=decay_factor * self.scale + prior_fraction * PRIOR_SHAPE * self.noise**2 + scale_increment,
            pulls=decay_factor * self.pulls,
            totals=decay_factor * self.totals,
        )

    def take(self, arm_indices: ArmIndices) -> Self:
        """Return some of the arms. The default `noise` becomes fixed, because it depends on the rewards of all arms."""
        variance = self._estimate_default_variance()
        subset = super().take(arm_indices)
        return subset.replace(noise=np.array(self.noise + variance**0.5), scale=subset.scale + PRIOR_SHAPE * variance)

    def add_arm(self, name: str, prior: RewardModel) -> Self:
        noise = {field: np.full(len(self) + 1, getattr(self, field)[0]) for field in ("shape", "scale")}
        return super().add_arm(name, prior).replace(**noise)

    def _estimate_default_variance(self) -> Array:
        """Return the square of the default `noise`, or 0 if a `noise` was given. JAX-traceable."""
        xp = get_array_namespace(self.pulls)
        pulls = xp.maximum(self.pulls, 1e-30)
        # Twice `scale` is the sum of the squared residuals, each divided by its predictive variance in noise units.
        mean_square = ((self.totals**2 / pulls).sum(axis=0) + 2 * self.scale[0]) / pulls.sum(axis=0)
        limit = xp.where(mean_square > 0, MAX_NOISE_TO_REWARD_RATIO**2 * mean_square, np.inf)
        return (self.noise == 0) * xp.minimum(limit, DEFAULT_NOISE**2)

    def _init_parameters(self, arm_count: int, weight_count: int) -> dict[str, Floats]:
        noise = {"shape": np.full(arm_count, PRIOR_SHAPE), "scale": np.full(arm_count, PRIOR_SHAPE * self.noise**2)}
        initial = super()._init_parameters(arm_count, weight_count)
        initial["covariance_factor"][:, 0, 0] = INTERCEPT_PRIOR_SCALE
        return initial | noise
