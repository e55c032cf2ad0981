"""Counts that vary more than Poisson's, such as pages read or rounds played."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

MAX_CONCENTRATION = 1e9
"""Here the counts are Poisson. Far above it, rounding in the log gamma functions creates spurious modes."""


def negative_binomial(
    arm: Array, reward: Array | None = None, *, n_arms: int, typical: float = 3.0, spread: float = 1.5
) -> None:
    """The log of each arm's mean is Normal(log(typical), spread). Counts have variance mean + mean² / concentration."""
    with numpyro.plate("arm", n_arms):
        mean = numpyro.sample("mean", dist.LogNormal(jnp.log(typical), spread))
        concentration = numpyro.sample("concentration", dist.LogNormal(1, 1.5))
    numpyro.sample("reward", ArmsNegativeBinomial(mean, concentration, arm), obs=reward)


class ArmsNegativeBinomial(dist.NegativeBinomial2):  # type: ignore[misc]
    """`NegativeBinomial2(mean[arm], concentration[arm])`, with the row-independent terms computed by arm."""

    def __init__(self, mean: Array, concentration: Array, arm: Array) -> None:
        concentration = jnp.minimum(concentration, MAX_CONCENTRATION)
        self.constant = (-concentration * jnp.log1p(mean / concentration) - gammaln(concentration))[arm]
        self.slope = -jnp.log1p(concentration / mean)[arm]
        super().__init__(mean[arm], concentration[arm])

    def log_prob(self, value: Array) -> Array:
        return self.constant + self.slope * value + gammaln(self.concentration + value) - gammaln(value + 1)
