"""The changes of one arm's signed posterior mean over batches of any size, for tests too long for a `LayeredChain`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from bayesbandit._utils.typing import Array, Floats
from bayesbandit.posteriors.capabilities import simulate_staged_paths
from bayesbandit.posteriors.discrete_model import MeanPaths, StagedMeanPaths
from bayesbandit.posteriors.mean_process import MeanProcess, build_two_point_rule
from bayesbandit.solvers.empirical_process import NODE_EDGE_LEVELS, EmpiricalLayer, estimate_layers
from bayesbandit.solvers.state_spaces import ArmStateSpace

LEVEL_COUNT = 21
MIN_LEVEL_RANGE = 1e-9  # relative, so that the levels stay distinct in float64
LEVEL_PROBABILITIES = ndtr(np.linspace(-3.7, 3.7, LEVEL_COUNT))
NODE_COUNT = 15
MAX_DETAILED_ROUNDS = 8  # later increments are replaced by two points with the same three moments


@dataclass(frozen=True, eq=False)
class ArmDynamics(ABC):
    """A Markov model of the signed mean. In the methods, `means` are its values after `pulls` more pulls."""

    initial_mean: float
    pseudo_count: float

    @abstractmethod
    def compute_step_std(self, means: Array, pulls: int, batch: int) -> Array:
        """Return the standard deviation of the change over the next `batch` pulls."""

    @abstractmethod
    def compute_third_cumulant_ratio(self, means: Array, pulls: int) -> Array:
        """Return the third cumulant of the change from a small batch, divided by its variance."""

    @abstractmethod
    def discretize_transition(self, means: Floats, pulls: int, batch: int) -> tuple[Floats, Floats]:
        """Return the increments and weights (node_count, *means.shape) over the next `batch` pulls."""

    @abstractmethod
    def build_levels(self, pulls: int) -> Floats:
        """Return an increasing grid over the likely means, or only the initial mean if the variance is constant."""

    def compute_extent(self, means: Array, pulls: int, batch: int) -> Array:
        """Return a distance that the mean is unlikely to exceed in the next `batch` pulls."""
        cumulant_ratio = self.compute_third_cumulant_ratio(means, pulls)
        return 7 * self.compute_step_std(means, pulls, batch) + 15 * np.abs(cumulant_ratio)


def build_arm_dynamics(arm: ArmStateSpace) -> ArmDynamics:
    """Return the dynamics of a space of one arm: from simulated paths if its mean process is not accurate."""
    process, origin, unit = arm.mean_process
    start = arm.compute_means().item(), process.get_pseudo_count().item()
    if (paths := simulate_staged_paths(arm.posterior)) is not None:
        return PathDynamics(*start, paths._replace(means=arm.sign * paths.means))
    return ProcessDynamics(*start, process[:, None], *(arm.sign * np.asarray(part).item() for part in (origin, unit)))


@dataclass(frozen=True, eq=False)
class ProcessDynamics(ArmDynamics):
    """The signed mean is `origin + unit * x`, where x follows `process`. The unit is negative for costs."""

    process: MeanProcess
    origin: float
    unit: float

    def compute_step_std(self, means: Array, pulls: int, batch: int) -> Array:
        return abs(self.unit) * np.sqrt(self.process.compute_step_variance(self._standardize(means), pulls, batch))

    def compute_third_cumulant_ratio(self, means: Array, pulls: int) -> Array:
        return self.unit * self.process.compute_third_cumulant_ratio(self._standardize(means), pulls)

    def discretize_transition(self, means: Floats, pulls: int, batch: int) -> tuple[Floats, Floats]:
        states = self._standardize(means).reshape(1, -1)
        if pulls < MAX_DETAILED_ROUNDS:
            rule = self.process.approximate_transition(states, pulls, batch, NODE_COUNT * (1 + 4 // (1 + pulls)))
        else:
            rule = self.process.match_three_moments(states, pulls, batch)
        increments, weights, _ = np.broadcast_arrays(rule.increments, rule.weights, states)
        return self.unit * increments.reshape(-1, *means.shape), weights.reshape(-1, *means.shape)

    def build_levels(self, pulls: int) -> Floats:
        mean = self.initial_mean
        if self.process.support == MeanProcess.support:
            return np.array([mean])
        extent = max(self.compute_extent(mean, 0, pulls).item(), MIN_LEVEL_RANGE * abs(mean))
        # The mean is most extreme if every reward is. Skewed priors have much of their mass there.
        shrinkage = max(pulls / (self.pseudo_count + pulls), MIN_LEVEL_RANGE)
        limits = np.sort([self.origin + self.unit * limit for limit in self.process.support])
        low, high = np.clip([mean - extent, mean + extent], *(mean + shrinkage * (limits - mean)))
        return np.asarray(low + (high - low) * np.sin(np.linspace(0, np.pi / 2, LEVEL_COUNT)) ** 2)

    def _standardize(self, means: Array) -> Array:
        return np.clip((means - self.origin) / self.unit, *(np.array(self.process.support) + np.array([1e-14, -1e-14])))


@dataclass(frozen=True, eq=False)
class PathDynamics(ArmDynamics):
    """Increments pooled over bins of signed `paths`. Within a stage, variance accrues as it does for a Normal arm."""

    paths: StagedMeanPaths

    def interpolate_paths(self, pulls: int) -> Floats:
        """Return the paths' means after `pulls`, of shape (path_count,)."""
        stage = self._find_stage(pulls)
        start = int(self.paths.pulls[stage])
        before, after = self.paths.means[stage : stage + 2]
        return np.asarray(before + np.sqrt(self._compute_variance_fractions(start, pulls)[stage]) * (after - before))

    def compute_step_std(self, means: Array, pulls: int, batch: int) -> Array:
        fractions = self._compute_variance_fractions(pulls, pulls + batch)
        variances = np.zeros(np.shape(means))
        for stage in np.flatnonzero(fractions):
            layer = self._layers[stage]
            variances += fractions[stage] * np.interp(means, layer.means, layer.step_stds) ** 2
        return np.sqrt(variances)

    def compute_third_cumulant_ratio(self, means: Array, pulls: int) -> Array:
        stage = min(self._find_stage(pulls), len(self._layers) - 2)  # the last increment is not that of a small batch
        layer = self._layers[stage]
        skewness = np.interp(means, layer.means, layer.nodes**3 @ np.diff(NODE_EDGE_LEVELS))
        stage_pulls = self.pseudo_count + self.paths.pulls[stage : stage + 2].mean()
        decay = min(stage_pulls / (self.pseudo_count + pulls), 1)
        return decay * skewness * np.interp(means, layer.means, layer.step_stds)

    def discretize_transition(self, means: Floats, pulls: int, batch: int) -> tuple[Floats, Floats]:
        stds = self.compute_step_std(means, pulls, batch)
        if pulls >= MAX_DETAILED_ROUNDS:
            increments, weights, _ = build_two_point_rule(stds**2, self.compute_third_cumulant_ratio(means, pulls))
            return increments, weights
        layer = self._layers[self._find_stage(pulls)]
        increments = stds * layer.nodes.T[:, layer.find_bins(means)]
        return increments, np.broadcast_to(np.diff(NODE_EDGE_LEVELS), increments.T.shape).T

    def build_levels(self, pulls: int) -> Floats:
        """Shrink the quantiles of the true mean, which have no ties, to the range of the paths."""
        deviations = self._true_quantiles - self.initial_mean
        current = self.interpolate_paths(pulls) - self.initial_mean
        shrinkage = np.clip(max(current.min() / deviations[0], current.max() / deviations[-1]), 1e-3, 1)
        return np.asarray(self.initial_mean + shrinkage * deviations)

    @cached_property
    def _layers(self) -> list[EmpiricalLayer]:
        _, means, weights = self.paths
        return estimate_layers(MeanPaths(means, np.ones_like(means), weights), 1)

    @cached_property
    def _true_quantiles(self) -> Floats:
        _, means, weights = self.paths
        quantiles = np.quantile(means[-1], LEVEL_PROBABILITIES, method="inverted_cdf", weights=weights)
        return np.asarray(0.97 * quantiles + 0.03 * np.linspace(quantiles[0], quantiles[-1], LEVEL_COUNT))

    def _find_stage(self, pulls: int) -> int:
        return int(np.searchsorted(self.paths.pulls, pulls, side="right")) - 1

    def _compute_variance_fractions(self, start: int, stop: int) -> Floats:
        """Return the fraction of each stage's variance that accrues between `start` and `stop` pulls."""
        edges = self.paths.pulls
        accrued = np.diff(1 / (self.pseudo_count + edges.clip(start, stop)))
        return np.asarray(accrued / np.diff(1 / (self.pseudo_count + edges)))
