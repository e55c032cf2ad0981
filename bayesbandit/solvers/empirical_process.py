"""A Markov model of one arm's posterior mean, estimated from simulated paths, and its index in later states.

The bins of a `LayeredChain` soon become wider than one pull's increment, so the chain resolves only the initial state.
This model instead pools standardized increments over wide bins. Its state is the distance from the retirement reward
in posterior sds, and its values are in the same unit, because the mean need not determine the sd.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from bayesbandit._utils.typing import Array, Floats
from bayesbandit.posteriors.discrete_model import MeanPaths
from bayesbandit.solvers.horizon import DiscountedHorizon
from bayesbandit.solvers.kernels.retirement import find_zero_crossings, integrate_positive_part

BIN_EDGE_LEVELS = ndtr(np.linspace(-2.8, 2.8, 14))
NODE_EDGE_LEVELS = ndtr(np.concatenate([[-np.inf], np.linspace(-3, 3, 19), [np.inf]]))
GRID_OFFSETS = np.sinh(np.linspace(-3.2, 5.5, 48))  # in sds of one increment
SECANT_ITERATIONS = 2


class EmpiricalLayer(NamedTuple):
    """The states after some number of pulls, in bins of the signed mean. Axis 0 of each array is the bin."""

    means: Floats
    masses: Floats
    stds: Floats
    """The typical posterior sd."""
    step_stds: Floats
    """The sd of the next increment at that posterior sd."""
    nodes: Floats
    """Shape (bin_count, node_count): the next increment, standardized. The weights are `diff(NODE_EDGE_LEVELS)`."""
    std_factors: Floats
    """Shape (bin_count, node_count): the factor by which each node changes the posterior sd."""

    def find_bins(self, means: Floats) -> Array:
        """Return the index of the bin that is nearest to each mean."""
        return np.searchsorted((self.means[1:] + self.means[:-1]) / 2, means)


def estimate_layers(paths: MeanPaths, sign: int) -> list[EmpiricalLayer]:
    """Return a layer for each row of the paths but the last."""
    weights = paths.weights / paths.weights.sum()
    node_weights = np.diff(NODE_EDGE_LEVELS)
    layers = []
    floored_stds = np.maximum(paths.stds, 1e-3 * (paths.stds @ weights)[:, None] + 1e-300)
    for (means, next_means), (stds, next_stds) in zip(
        pairwise(sign * paths.means), pairwise(floored_stds), strict=True
    ):
        bins = assign_bins(means, weights, BIN_EDGE_LEVELS)
        masses = np.bincount(bins, weights)
        increments = (next_means - means) / stds
        order = np.lexsort((increments, bins))
        # Each node is the mean increment between two quantiles of its bin.
        cumulative_weights = np.append(0, weights[order].cumsum())
        edges = (masses.cumsum() - masses)[:, None] + masses[:, None] * NODE_EDGE_LEVELS
        nodes, std_factors = (
            np.diff(np.interp(edges, cumulative_weights, np.append(0, (weights * values)[order].cumsum())))
            / np.diff(edges)
            for values in (increments, next_stds / stds)
        )
        nodes -= (nodes @ node_weights)[:, None]  # the mean is a martingale
        nodes /= np.sqrt(nodes**2 @ node_weights)[:, None] + 1e-300
        bin_stds = np.exp(np.bincount(bins, weights * np.log(stds)) / masses)
        step_stds = bin_stds * np.sqrt(np.bincount(bins, weights * increments**2) / masses).clip(1e-6)
        bin_means = np.bincount(bins, weights * means) / masses
        layers.append(EmpiricalLayer(bin_means, masses, bin_stds, step_stds, nodes, std_factors))
    return layers


def assign_bins(values: Floats, weights: Floats, levels: Floats) -> Array:
    """Return each value's index among the non-empty bins whose edges are the weighted quantiles at `levels`."""
    edges = np.quantile(values, levels, method="inverted_cdf", weights=weights)
    bins = np.searchsorted(edges, values)
    return np.cumsum(np.bincount(bins) > 0)[bins] - 1


def compute_layer_bonuses(layers: list[EmpiricalLayer], horizon: DiscountedHorizon, guesses: Floats) -> Floats:
    """Return the bonus of each bin of `layers[0]`, for an arm that is kept or retired after the last layer."""
    means = layers[0].means
    log_guesses = np.log(guesses)
    slopes = np.ones(len(means))
    residuals = np.log(_solve_boundary_distances(layers, horizon, means + guesses)) - log_guesses
    for _ in range(SECANT_ITERATIONS):
        steps = (residuals / slopes).clip(-1, 1)
        log_guesses = log_guesses + steps
        next_residuals = np.log(_solve_boundary_distances(layers, horizon, means + np.exp(log_guesses))) - log_guesses
        slopes = ((residuals - next_residuals) * steps / (steps**2 + 1e-12)).clip(0.15, 5)
        residuals = next_residuals
    bonuses: Floats = np.exp(log_guesses + (residuals / slopes).clip(-1, 1))
    return bonuses


def _solve_boundary_distances(layers: list[EmpiricalLayer], horizon: DiscountedHorizon, rewards: Floats) -> Floats:
    """Return how far below its retirement reward each bin of `layers[0]` may be for the first pull to be optimal."""
    rewards = rewards[:, None]
    gaps = np.tile([-2.0, -1, 1, 2], (len(rewards), 1))
    gains = gaps * horizon.sum_remaining_discounts(len(layers))
    boundary = np.zeros_like(rewards)
    weights = horizon.discount * np.diff(NODE_EDGE_LEVELS)[:, None, None]
    for layer in reversed(layers):
        # The increments of a grid point are those of the bin that is as many sds from the bin on the boundary.
        relative_steps = layer.step_stds / layer.stds
        anchors = np.abs(layer.means - boundary * layer.stds - rewards).argmin(axis=1, keepdims=True)
        if layer is layers[0]:
            anchors = np.arange(len(rewards))[:, None]
        offsets = relative_steps[anchors] * GRID_OFFSETS
        bins = layer.find_bins(layer.means[anchors] + layer.stds[anchors] * offsets)
        factors = np.ascontiguousarray(layer.std_factors.T[:, bins])
        new_gaps = boundary + offsets
        targets = np.ascontiguousarray((new_gaps + relative_steps[bins] * layer.nodes.T[:, bins]) / factors)
        gains = new_gaps + integrate_positive_part(gaps, gains, targets, weights * factors)
        gaps = new_gaps
        boundary = find_zero_crossings(gaps, gains)
    distances: Floats = np.maximum(-boundary[:, 0] * layers[0].stds, 1e-3 * layers[0].step_stds)
    return distances
