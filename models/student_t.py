"""Rewards with outliers on either side."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array


def student_t(
    arm: Array,
    reward: Array | None = None,
    *,
    n_arms: int,
    loc: float = 0.0,
    scale: float = 30.0,
    noise: float = 3.0,
) -> None:
    """Each arm's mean is within a few `scale` of `loc`. Its rewards' width is within some 20 times `noise`."""
    with numpyro.plate("arm", n_arms):
        mean = numpyro.sample("mean", dist.StudentT(7, loc, scale))
        # With no floor, rewards that are mostly equal would drive the width to 0.
        excess_width = numpyro.sample("excess_width", dist.LogNormal(jnp.log(noise), 1.5))
        width = numpyro.deterministic("width", noise / 1000 + excess_width)
        # Above 2, so that a reward has a variance. The Gamma is Juárez and Steel's (2010).
        degrees = numpyro.deterministic("degrees", 2 + numpyro.sample("excess_degrees", dist.Gamma(2, 0.1)))
    numpyro.sample("reward", ArmsStudentT(degrees, mean, width, arm), obs=reward)


class ArmsStudentT(dist.StudentT):  # type: ignore[misc]
    """`StudentT(degrees[arm], loc[arm], scale[arm])`. Its slow constant is found for each arm, not each row."""

    def __init__(self, degrees: Array, loc: Array, scale: Array, arm: Array) -> None:
        self.log_peak = dist.StudentT(degrees, 0, scale).log_prob(0.0)[arm]
        super().__init__(degrees[arm], loc[arm], scale[arm])

    def log_prob(self, value: Array) -> Array:
        log_density: Array = self.log_peak - (self.df + 1) / 2 * jnp.log(
            1 + ((value - self.loc) / self.scale) ** 2 / self.df
        )
        return log_density
