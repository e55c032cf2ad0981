"""Revenue for each visitor: nothing from most, and a skewed amount from those who buy."""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array


def hurdle_lognormal(
    arm: Array,
    reward: Array | None = None,
    *,
    n_arms: int,
    alpha: float = 1.0,
    beta: float = 1.0,
    typical: float = 10.0,
    spread: float = 1.5,
) -> None:
    """Visitors buy at a rate that is Beta(alpha, beta). The log of the mean order is Normal(log(typical), spread).

    The prior is on the mean order itself. On the median, as is usual, an arm with no sale would have no finite mean.
    """
    with numpyro.plate("arm", n_arms):
        rate = numpyro.sample("rate", dist.Beta(alpha, beta))
        order = numpyro.sample("order", dist.LogNormal(jnp.log(typical), spread))
        log_variance = numpyro.sample("log_variance", dist.InverseGamma(2, 0.3))
        numpyro.deterministic("mean", rate * order)
    log_median = jnp.log(order) - log_variance / 2
    numpyro.sample("reward", Hurdle(rate[arm], log_median[arm], jnp.sqrt(log_variance)[arm]), obs=reward)


class Hurdle(dist.Distribution):  # type: ignore[misc]
    """LogNormal(loc, scale) with probability `rate`, and otherwise 0."""

    support = dist.constraints.nonnegative

    def __init__(self, rate: Array, loc: Array, scale: Array) -> None:
        self.rate = rate
        self.amount = dist.LogNormal(loc, scale)
        super().__init__(batch_shape=jnp.shape(rate))

    @property
    def mean(self) -> Array:
        expected: Array = self.rate * self.amount.mean
        return expected

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        purchase_key, amount_key = jax.random.split(key)
        amount = self.amount.sample(amount_key, sample_shape)
        return jnp.where(jax.random.bernoulli(purchase_key, self.rate, amount.shape), amount, 0)

    def log_prob(self, value: Array) -> Array:
        # At 0, even the unused branch would have a NaN gradient.
        amount_log_prob = self.amount.log_prob(jnp.where(value > 0, value, 1))
        return jnp.where(value > 0, jnp.log(self.rate) + amount_log_prob, jnp.log1p(-self.rate))
