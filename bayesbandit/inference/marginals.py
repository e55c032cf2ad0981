"""The marginal distributions of the arms' means, from weighted particles.

Past the last few particles an empirical quantile would stop growing, and a policy would stop exploring. So each tail
is extrapolated as a normal one, on a link scale on which the means are unbounded.
"""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from bayesbandit._utils.typing import Array, Floats
from bayesbandit.numerics.backend import apply_optimization_barrier, get_array_namespace, get_special_functions
from bayesbandit.numerics.random import Random

EDGE_PARTICLES = 8
INNER_PARTICLES = 40
"""Each tail's line passes through the points with `EDGE_PARTICLES` and `INNER_PARTICLES` particles beyond them."""
SIMULATED_PARTICLES = 256
KNOT_RANKS = np.array([8, 20, 40, 70, 108, 148, 186, 216, 236, 248])
"""How many of the `SIMULATED_PARTICLES` lie below each knot."""
TINY = 1e-300


class Link(StrEnum):
    """An increasing map from the range of the means to the real line. Its methods are JAX-traceable."""

    IDENTITY = "identity"
    LOG = "log"
    LOGIT = "logit"

    def apply(self, value: Array) -> Array:
        if self is Link.IDENTITY:
            return value
        xp = get_array_namespace(value)
        log_value = xp.log(xp.maximum(value, TINY))
        return log_value if self is Link.LOG else log_value - xp.log(xp.maximum(1 - value, TINY))

    def invert(self, link_value: Array) -> Array:
        if self is Link.IDENTITY:
            return link_value
        if self is Link.LOG:
            return get_array_namespace(link_value).exp(link_value)
        return get_special_functions(link_value).expit(link_value)


@dataclass(frozen=True, eq=False)
class ParticleMarginals:
    """`values` has shape (K, particle_count), and `weights` broadcasts against it."""

    values: Array
    weights: Array
    link: Link

    def compute_mean(self) -> Array:
        return (self.values * self.weights).sum(axis=1)

    def compute_variance(self) -> Array:
        return ((self.values - self.compute_mean()[:, None]) ** 2 * self.weights).sum(axis=1)

    def select_particles(self, random: Random) -> Array:
        """Draw one particle for each row of `weights`, and return its values, of shape (K,)."""
        xp = get_array_namespace(self.values)
        chosen = random.categorical(xp.moveaxis(self.weights, 1, 0)).clip(0, self.values.shape[1] - 1)
        return xp.take_along_axis(self.values, chosen[:, None], axis=1)[:, 0]

    def sample_link(self, random: Random) -> Array:
        return self.link.apply(self.select_particles(random))

    def compute_link_quantile(self, z: Array) -> Array:
        """Return the quantile at the normal score `z`, on the link scale."""
        _, _, low_slope, high_slope = self._tails
        reach = self._reach
        body = self.link.apply(self._interpolate_quantile(ndtr(np.clip(z, -reach, reach))))
        return body + high_slope * np.maximum(z - reach, 0) + low_slope * np.minimum(z + reach, 0)

    def compute_cdf(self, x: Floats) -> Floats:
        low, high, low_slope, high_slope = self._tails
        link_value = self.link.apply(x)
        x = np.broadcast_to(x, np.broadcast_shapes(x.shape, self.values.shape[:1]))
        body = _interpolate_by_arm(x, *self._sorted)
        with np.errstate(over="ignore"):
            above = ndtr(self._reach + (link_value - high) / high_slope)
            below = ndtr(-self._reach + (link_value - low) / low_slope)
        mass = np.where(link_value > high, above, np.where(link_value < low, below, body))
        mass = np.where((self.link is Link.LOGIT) & (x >= 1), 1, mass)
        return np.where((self.link is not Link.IDENTITY) & (x <= 0), 0, mass)

    @property
    def _reach(self) -> float:
        return float(-ndtri(EDGE_PARTICLES / self.values.shape[1]))

    @cached_property
    def _tails(self) -> tuple[Floats, ...]:
        """The link values at which the tails start, and their slopes against the normal score."""
        edge, inner = np.array([EDGE_PARTICLES, INNER_PARTICLES]) / self.values.shape[1]
        levels = np.array([[edge], [inner], [1 - inner], [1 - edge]])
        low, inner_low, inner_high, high = self.link.apply(self._interpolate_quantile(levels))
        slopes = np.maximum(np.array([inner_low - low, high - inner_high]) / (ndtri(inner) - ndtri(edge)), TINY)
        return low, high, *slopes

    @cached_property
    def _sorted(self) -> tuple[Floats, Floats]:
        """The values in order, and the mass up to the middle of each."""
        order = self.values.argsort(axis=1)
        weights = np.take_along_axis(np.broadcast_to(self.weights, order.shape), order, axis=1)
        return np.take_along_axis(self.values, order, axis=1), weights.cumsum(axis=1) - weights / 2

    def _interpolate_quantile(self, level: Array) -> Floats:
        level = np.broadcast_to(level, np.broadcast_shapes(np.shape(level), self.values.shape[:1]))
        return _interpolate_by_arm(level, *self._sorted[::-1])


@dataclass(frozen=True, eq=False)
class KnotMarginals(ParticleMarginals):
    """The simulator's marginals, with a trailing axis of runs. JAX-traceable.

    XLA sorts slowly, so the particles are sorted only when they move. That gives a few knots, and the quantile function
    is interpolated between the current weights below them.
    """

    knots: Array
    """(K, knot_count)."""

    def sample_link(self, random: Random) -> Array:
        """Draw a particle. With so few, an idle arm would soon never win, so one in a tail is drawn anew from it."""
        xp = get_array_namespace(self.values)
        drawn = self.link.apply(self.select_particles(random))
        low, high, low_slope, high_slope = self._tails
        edge = EDGE_PARTICLES / SIMULATED_PARTICLES
        excess = get_special_functions(drawn).normal_isf(edge * (1 - random.uniform(drawn.shape))) + ndtri(edge)
        return xp.where(
            drawn > high, high + high_slope * excess, xp.where(drawn < low, low - low_slope * excess, drawn)
        )

    def compute_link_quantile(self, z: Array) -> Array:
        xp = get_array_namespace(self.values)
        masses = ((self.values[:, None] > self.knots[:, :, None]) * self.weights[:, None]).sum(axis=2)
        masses = apply_optimization_barrier(masses)
        scores = xp.moveaxis(get_special_functions(masses).normal_isf(masses.clip(1e-12, 1 - 1e-12)), 1, -1)
        knots = xp.moveaxis(self.link.apply(self.knots), 1, -1)
        low, _, low_slope, high_slope = self._tails
        shares = (xp.asarray(z)[..., None] - scores[..., :-1]) / xp.maximum(xp.diff(scores), 1e-9)
        body = low + (shares.clip(0, 1) * xp.diff(knots)).sum(axis=-1)
        return body + high_slope * xp.maximum(z - scores[..., -1], 0) + low_slope * xp.minimum(z - scores[..., 0], 0)

    @cached_property
    def _tails(self) -> tuple[Floats, ...]:
        low, inner_low, inner_high, high = (self.link.apply(self.knots[:, index]) for index in (0, 2, -3, -1))
        distance = ndtri(INNER_PARTICLES / SIMULATED_PARTICLES) - ndtri(EDGE_PARTICLES / SIMULATED_PARTICLES)
        return low, high, (inner_low - low) / distance, (high - inner_high) / distance


def compute_knots(values: Array) -> Array:
    """Return the points between order statistics of `values`, of shape (K, SIMULATED_PARTICLES). JAX-traceable."""
    ordered = get_array_namespace(values).sort(values, axis=1)
    return (ordered[:, KNOT_RANKS - 1] + ordered[:, KNOT_RANKS]) / 2


def _interpolate_by_arm(x: Floats, knots: Floats, heights: Floats) -> Floats:
    if len(knots) == 1:
        return np.asarray(np.interp(x, knots[0], heights[0]))
    return np.stack([np.interp(x[..., arm], knots[arm], heights[arm]) for arm in range(len(knots))], axis=-1)
