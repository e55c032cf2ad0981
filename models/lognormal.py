"""Positive, skewed rewards, such as order values or times."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array


def lognormal(
    arm: Array, reward: Array | None = None, *, n_arms: int, typical: float = 10.0, spread: float = 1.5
) -> None:
    """The log of each arm's mean is Normal(log(typical), spread).

    The prior is on the mean itself. On the median, as is usual, it would leave the mean with no variance.
    """
    with numpyro.plate("arm", n_arms):
        mean = numpyro.sample("mean", dist.LogNormal(jnp.log(typical), spread))
        log_variance = numpyro.sample("log_variance", dist.InverseGamma(2, 0.3))
    log_median = jnp.log(mean) - log_variance / 2
    numpyro.sample("reward", dist.LogNormal(log_median[arm], jnp.sqrt(log_variance)[arm]), obs=reward)
