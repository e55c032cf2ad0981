"""The stochastic process that an arm's posterior mean follows as the arm is pulled."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bayesbandit._utils.typing import Array, Floats
from bayesbandit.numerics.backend import get_array_namespace

GRID_POINTS = 121
MIN_CLUSTERED_NODES = 1000


class TransitionQuadrature(NamedTuple):
    """A quadrature rule, along axis 0, for the next change of the posterior mean."""

    increments: Array
    weights: Array
    scale_factors: Array = 1.0
    """The factor by which the unit of the process changes, if the rewards also update their own variance."""


@dataclass(frozen=True, eq=False)
class MeanProcess(ABC):
    """The arms' posterior means in standard units: martingales whose state is (pulls, x).

    The fields are positive arrays of shape (K, ...), which fully determine each arm's process. In the methods, `x` is
    the posterior mean after `pulls` more rewards.
    """

    support: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    """If it is unbounded, the process must start at 0 and its increments must not depend on x."""

    def get_parameters(self) -> tuple[Array, ...]:
        """Return the fields, in the order of the constructor's arguments."""
        return tuple(getattr(self, field.name) for field in fields(self))

    def __getitem__(self, key: Any) -> Self:
        return type(self)(*(values[key] for values in self.get_parameters()))

    @abstractmethod
    def get_initial_mean(self) -> Array:
        """Return the current posterior mean. JAX-traceable."""

    @abstractmethod
    def get_pseudo_count(self) -> Array:
        """Return the effective sample size of the current posterior. JAX-traceable."""

    @abstractmethod
    def compute_variance(self, x: Array, pulls: int) -> Array:
        """Return the posterior variance of the true mean in the state (pulls, x)."""

    def compute_third_cumulant_ratio(self, x: Array, pulls: int) -> Array:
        """Return the third cumulant of that posterior, divided by twice its variance."""
        return 0 * x

    def apply_link(self, x: Array) -> Array:
        """Map `x` to an unbounded scale. JAX-traceable."""
        return x

    def apply_inverse_link(self, link_value: Array) -> Array:
        """Invert `apply_link`. JAX-traceable."""
        return link_value

    @abstractmethod
    def get_link_width(self) -> Array:
        """Return the approximate posterior standard deviation on the link scale. JAX-traceable."""

    @abstractmethod
    def get_parameter_ranges(self, horizon: int) -> tuple[tuple[float, float], ...]:
        """Return the minimum and maximum of each field over all arms and all states within `horizon` pulls."""

    @abstractmethod
    def discretize_transition(self, x: Array, pulls: int, batch: int, nodes: int) -> TransitionQuadrature:
        """Return a quadrature rule for the change of the posterior mean over the next `batch` pulls.

        Parameters
        ----------
        x : array of shape (K, state_count)
        pulls, batch : int
        nodes : int
            Maximum number of quadrature nodes.

        Returns
        -------
        TransitionQuadrature
            Its fields broadcast against (node_count, K, state_count).
        """

    def approximate_transition(self, x: Array, pulls: int, batch: int, nodes: int) -> TransitionQuadrature:
        """Return a cheaper rule for one of many small batches, where only the first three moments matter."""
        if batch == 1:
            return self.discretize_transition(x, pulls, batch, nodes)
        return self.match_three_moments(x, pulls, batch)

    def compute_expected_excess(self, distance: Array, upward: Array) -> Array:
        """Return E[max(change - distance, 0)] for one reward, negating the change unless `upward`. JAX-traceable."""
        xp = get_array_namespace(distance)
        increments, weights, _ = self.match_three_moments(self.get_initial_mean(), 0, 1)
        return (weights * xp.maximum(xp.where(upward, increments, -increments) - distance, 0)).sum(axis=0)

    def build_grid(self, pulls: int) -> tuple[Floats, Floats]:
        """For one arm, return a grid of its likely means after `pulls` rewards, and a grid of its scale factors."""
        std = np.sqrt(self.compute_step_variance(self.get_initial_mean(), 0, pulls).item())
        return self.get_initial_mean().item() + std * 1.4 * np.sinh(np.linspace(-2, 2, GRID_POINTS)), np.ones(1)

    def compute_step_variance(self, x: Array, pulls: int, batch: int) -> Array:
        """Return the variance of the change of the posterior mean over the next `batch` pulls."""
        return self.compute_variance(x, pulls) * (batch / (self.get_pseudo_count() + pulls + batch))

    def match_three_moments(self, x: Array, pulls: int, batch: int) -> TransitionQuadrature:
        """Return the two-point rule with the first three moments of the change. It is exact for one 0/1 reward."""
        count = self.get_pseudo_count() + pulls
        variance = self.compute_step_variance(x, pulls, batch)
        moment_ratio = self.compute_third_cumulant_ratio(x, pulls) * ((count + 2 * batch) / (count + batch))
        return build_two_point_rule(variance, moment_ratio)


class ScaledMeanProcess(NamedTuple):
    """The arms' posterior means are `origin + unit * x`, where x follows `process`."""

    process: MeanProcess
    origin: Array = 0.0
    unit: Array = 1.0


def build_two_point_rule(variance: Array, moment_ratio: Array) -> TransitionQuadrature:
    """Return the rule with mean 0, this `variance`, and the third moment `moment_ratio * variance`. JAX-traceable."""
    xp = get_array_namespace(variance)
    larger = moment_ratio / 2 + xp.copysign(xp.sqrt(moment_ratio * moment_ratio / 4 + variance), moment_ratio)
    smaller = -variance / larger
    return TransitionQuadrature(xp.stack([larger, smaller]), xp.stack([-smaller, larger]) / (larger - smaller))


def build_normal_quadrature(nodes: int, max_z: Array = 5.5) -> tuple[Array, Array]:
    """Return evenly spaced nodes and normal weights along axis 0 of 3. Gauss-Hermite is less accurate at a kink."""
    z = np.linspace(-1, 1, nodes)[:, None, None] * max_z
    density = np.exp(-z * z / 2)
    return z, density / density.sum(axis=0)


def select_count_nodes(mean: Array, std: Array, odds: Array, nodes: int, max_count: float = np.inf) -> Array:
    """Return all likely counts along axis 0, or `nodes` of them. The tail decays by a factor 1 + `odds` per count."""
    lowest = np.maximum(np.floor(mean - 7 * std), 0)
    highest = np.minimum(np.ceil(mean + 7 * std + 4 + 15 / np.log1p(odds)), max_count)
    rank = np.arange(min(nodes, (highest - lowest).max() + 1))[:, None, None]
    fraction = rank / rank[-1]
    # A diffuse posterior has a peak at 0, and at `max_count`. With enough nodes, both can be resolved at any size.
    clustered = fraction**4 / (fraction**4 + (1 - fraction) ** 4) if nodes >= MIN_CLUSTERED_NODES else fraction**2
    offsets = np.round((highest - lowest) * np.where(lowest > 0, fraction, clustered))
    offsets = np.minimum(offsets, highest - lowest - rank[::-1])
    return np.minimum(lowest + np.maximum(rank, offsets), max_count)


def build_count_quadrature(counts: Array, log_mass: Array, variance: Array) -> TransitionQuadrature:
    """Return the rule that gives each count the mass of its omitted neighbors, scaled to mean 0 and `variance`."""
    gaps = np.abs(np.diff(counts, axis=0, prepend=counts[:1], append=counts[-1:]))
    gaps[[0, -1]] = 1
    weights = np.exp(log_mass - log_mass.max(axis=0)) * (gaps[1:] + gaps[:-1])
    weights /= weights.sum(axis=0)
    change = counts - (weights * counts).sum(axis=0)
    return TransitionQuadrature(change * np.sqrt(variance / (weights * change**2).sum(axis=0)), weights)


def get_parameter_range(values: Array, growth: float) -> tuple[float, float]:
    """Return the range of `values` if each can increase by up to `growth`."""
    return float(values.min()), float(values.max() + growth)
