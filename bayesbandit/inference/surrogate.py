"""How a fit will learn an arm's mean: what the solvers need where the outcomes cannot be enumerated.

The next observation is discretized into nodes, which are quantiles of its predictive distribution. Reweighting the
particles for each node gives the moments of a conjugate surrogate, and a discrete model for paths of the mean.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from bayesbandit._utils.typing import Array, Floats
from bayesbandit.inference.finite_outcomes import MAX_FINITE_OUTCOMES, Atoms
from bayesbandit.inference.fit_state import FitState
from bayesbandit.inference.model import compute_log_likelihoods, sample_outcomes
from bayesbandit.inference.outcomes import OutcomeTable, match_outcomes
from bayesbandit.inference.rows import Rows
from bayesbandit.numerics.backend import get_array_namespace
from bayesbandit.numerics.resampling import invert_cdf
from bayesbandit.posteriors.base import Posterior
from bayesbandit.posteriors.beta import Beta, MomentMatchedBetaProcess
from bayesbandit.posteriors.discrete_model import DiscreteModel, MeanPaths, StagedMeanPaths
from bayesbandit.posteriors.mean_process import MeanProcess, ScaledMeanProcess
from bayesbandit.posteriors.normal import Normal
from bayesbandit.posteriors.surrogate import UpdateMoments, build_surrogate_process

PREDICTIVE_POSITIONS = 2048
DRAWS_PER_POSITION = 128
NODE_COUNT = 160
MAX_NODE_SCORE = 4.2
ATOM_COUNT = 1000
ATOM_OVERDISPERSION = 1.4
"""The atoms' normal scores have this sd, so that the tails, which set an index, get more of them."""
MAX_SYMMETRIC_SKEWNESS = 0.3
GAUSSIAN_TOLERANCES = (0.15, 0.4)
"""Within this skewness and excess kurtosis, the Gaussian surrogate is accurate."""
LIMIT_TOLERANCES = (0.1, 0.3)
"""The same for the differences between a posterior and the limit of any surrogate, which matter in a long test."""
MIN_SMOOTH_PSEUDO_COUNT = 30


class SurrogateKind(StrEnum):
    BINARY = "binary"
    FINITE = "finite"
    LEFT_SKEWED = "left-skewed"
    SYMMETRIC = "symmetric"
    RIGHT_SKEWED = "right-skewed"


class SurrogateParameters(NamedTuple):
    """What `build_mean_process` needs beside the current mean and sd. Each array has shape (K,)."""

    prior_pseudo_count: Array
    """The pseudo-count minus the pulls so far."""
    skewness: Array
    low_payoff: Array
    payoff_range: Array


class NextUpdate(NamedTuple):
    """One arm's posterior after each node of its next observation."""

    node_probabilities: Floats
    """(node_count,)."""
    node_columns: dict[str, Array]
    moments: UpdateMoments
    is_gaussian: bool


@dataclass(frozen=True, eq=False)
class Lookahead:
    """Each arm's future under fixed particles and input columns. Results are computed once for each arm."""

    state: FitState
    _atoms: dict[int, Atoms] = field(default_factory=dict)
    _updates: dict[int, NextUpdate] = field(default_factory=dict)
    _paths: dict[int, MeanPaths] = field(default_factory=dict)
    _staged_paths: dict[int, StagedMeanPaths] = field(default_factory=dict)

    def find_first_copy(self, arm: int) -> int:
        """Return the first arm that holds the same particles, and so is exchangeable with `arm`."""
        means = self.state.particles.means
        candidates = np.flatnonzero(means[:, 0] == means[arm, 0])
        is_copy = [
            np.array_equal(means[other], means[arm])
            and np.array_equal(self._get_weights(other), self._get_weights(arm))
            for other in candidates
        ]
        return int(candidates[is_copy.index(True)]) if len(self.state.particles.weights) > 1 else arm

    def get_finite_table(self) -> OutcomeTable | None:
        """Return the outcomes if the solvers can enumerate them, with payoffs whose expectation is the mean."""
        table = self.state.checks.outcome_table
        is_enumerable = table is not None and 1 < len(table[0][1]) <= MAX_FINITE_OUTCOMES
        return table if is_enumerable and self.state.checks.is_payoff_unbiased else None

    def count_outcomes(self) -> Floats:
        """Return how often each of the model's arms has returned each finite outcome, of shape (arm_count, M)."""
        table = self.get_finite_table()
        assert table is not None
        rows = self.state.specification.rows
        weights = match_outcomes(table, rows.columns) * rows.repeats
        return np.array(
            [np.bincount(rows.columns["arm"], each, self.state.model.arm_count) for each in weights], float
        ).T

    def estimate_surrogate(self, arms: tuple[int, ...]) -> tuple[SurrogateKind, SurrogateParameters]:
        """Choose a conjugate family for these independent arms, and estimate its parameters."""
        self.state.checks.require_exact_likelihood("The solvers")
        table = self.get_finite_table()
        zeros = np.zeros(len(arms))
        if table is not None and len(table[0][1]) == 2:
            payoffs = np.array([self.get_atoms(arm).payoffs for arm in arms])
            payoff_ranges = np.ptp(payoffs, axis=1).clip(1e-100)
            return SurrogateKind.BINARY, SurrogateParameters(zeros, zeros, payoffs.min(axis=1), payoff_ranges)
        pseudo_counts, skewness = np.array([self.get_next_update(arm).moments for arm in arms]).T
        kind = _choose_surrogate_kind(skewness) if table is None else SurrogateKind.FINITE
        return kind, SurrogateParameters(pseudo_counts - self.state.pulls[np.array(arms)], skewness, zeros, zeros)

    def approximate_marginals(
        self, arms: tuple[int, ...], mean: Floats, std: Floats, names: tuple[str, ...]
    ) -> Posterior:
        """Return independent conjugate arms with these moments."""
        checks = self.state.checks
        checks.require_exact_likelihood("The solvers")
        is_binary = checks.outcome_table == (("reward", (0, 1)),) and not self.state.model.graph.has_utility
        if is_binary and checks.is_payoff_unbiased:
            return BetaMarginals(*_match_beta(mean, std), names)
        pseudo_counts = [self.get_next_update(arm).moments.pseudo_count for arm in arms]
        return NormalMarginals(mean, std, std * np.sqrt(pseudo_counts), names)

    def get_atoms(self, arm: int) -> Atoms:
        table = self.get_finite_table()
        assert table is not None
        arm = self.find_first_copy(arm)
        if arm not in self._atoms:
            self._atoms[arm] = Atoms.from_particles(self.state.model, self.state.particles, table, arm)
        return self._atoms[arm]

    def get_next_update(self, arm: int) -> NextUpdate:
        arm = self.find_first_copy(arm)
        if arm not in self._updates:
            self._updates[arm] = self._estimate_next_update(arm, self.state.checks.outcome_table)
        return self._updates[arm]

    def get_mean_paths(self, arm: int, pull_count: int) -> MeanPaths | None:
        """Return paths of the posterior, unless it is Gaussian. Longer paths extend shorter ones."""
        self.state.checks.require_exact_likelihood("The solvers")
        if self.get_next_update(arm).is_gaussian:
            return None
        arm = self.find_first_copy(arm)
        if arm not in self._paths or len(self._paths[arm].means) < pull_count:
            self._paths[arm] = self.discretize_model(arm).simulate_paths(pull_count)
        means, stds, weights = self._paths[arm]
        return MeanPaths(means[:pull_count], stds[:pull_count], weights)

    def get_staged_paths(self, arm: int, surrogate: MeanProcess) -> StagedMeanPaths | None:
        """Return paths of the mean over any number of pulls, unless the arm's `surrogate` describes them."""
        update = self.get_next_update(arm)
        weights = self._get_weights(arm)
        means = self.state.particles.means[arm]
        pseudo_count = surrogate.get_pseudo_count().item()
        many_pulls = int(min(1000 * (pseudo_count + 1), 1e15))
        limit = surrogate[:, None].discretize_transition(surrogate.get_initial_mean()[:, None], 0, many_pulls, 201)
        limit_shape = _compute_shape(limit.increments.ravel(), limit.weights.ravel())
        shape_errors = np.abs(np.subtract(_compute_shape(means - weights @ means, weights), limit_shape))
        if (shape_errors < LIMIT_TOLERANCES).all() and (update.is_gaussian or pseudo_count > MIN_SMOOTH_PSEUDO_COUNT):
            return None
        arm = self.find_first_copy(arm)
        if arm not in self._staged_paths:
            self._staged_paths[arm] = self.discretize_model(arm).simulate_stages(update.moments.pseudo_count)
        return self._staged_paths[arm]

    def _get_weights(self, arm: int | np.integer) -> Floats:
        return np.asarray(self.state.particles.weights[arm % len(self.state.particles.weights)])

    def _select_nodes(self, arm: int) -> Rows:
        """Return predictive draws at evenly spaced normal scores of the payoff, with their probabilities as repeats."""
        order = self.state.particles.means[arm].argsort()
        members, masses = _stratify(self._get_weights(arm)[order], PREDICTIVE_POSITIONS)
        columns = {"arm": np.full(DRAWS_PER_POSITION, arm)}
        generator = np.random.default_rng(0)
        outcomes, payoffs = sample_outcomes(
            self.state.model, self.state.particles.positions.T[order[members]], columns, generator
        )
        ranking = payoffs.ravel().argsort(kind="stable")
        # Several outcomes are not ordered by the payoff alone, so more nodes average over the others.
        scores = np.linspace(-MAX_NODE_SCORE, MAX_NODE_SCORE, NODE_COUNT * min(len(outcomes), 2) ** 2)
        draw_weights = masses.repeat(DRAWS_PER_POSITION)[ranking] / DRAWS_PER_POSITION
        chosen = ranking[invert_cdf(draw_weights, ndtr(scores))]
        nodes = {name: values.reshape(-1, *values.shape[2:])[chosen] for name, values in outcomes.items()}
        return Rows(nodes, np.exp(-(scores**2) / 2)).merge_duplicates()

    def _estimate_next_update(self, arm: int, table: OutcomeTable | None) -> NextUpdate:
        weights = self._get_weights(arm)
        means = self.state.particles.means[arm]
        nodes = self._select_nodes(arm) if table is None else None
        columns = {name: np.array(values) for name, values in table or ()} if nodes is None else nodes.columns
        columns = columns | {"arm": np.full(len(columns["reward"]), arm)}
        log_likelihoods = compute_log_likelihoods(self.state.model, self.state.particles.positions.T, columns)
        is_possible = np.isfinite(log_likelihoods).any(axis=0)
        log_likelihoods = log_likelihoods[:, is_possible]
        probabilities = weights @ np.exp(log_likelihoods) if nodes is None else nodes.repeats[is_possible]
        probabilities = probabilities / probabilities.sum()
        posteriors = (weights[:, None] + 1e-300) * np.exp(log_likelihoods - log_likelihoods.max(axis=0))
        posteriors /= posteriors.sum(axis=0)

        centered = means - weights @ means
        next_means = centered @ posteriors
        remaining_variance = (centered**2 @ posteriors - next_means**2) @ probabilities
        change = next_means - next_means @ probabilities
        removed_variance = max(change**2 @ probabilities, 1e-12 * remaining_variance, 1e-200)
        shapes = np.array([_compute_shape(change, probabilities), _compute_shape(centered, weights)])
        moments = UpdateMoments(max(float(remaining_variance / removed_variance), 1e-3), float(shapes[0, 0]))
        columns = {name: column[is_possible] for name, column in columns.items()}
        return NextUpdate(probabilities, columns, moments, bool((np.abs(shapes) < GAUSSIAN_TOLERANCES).all()))

    def discretize_model(self, arm: int) -> DiscreteModel:
        """Return the model on a stratified sample of the particles, and on the nodes of the next observation."""
        self.state.checks.require_exact_likelihood("The solvers")
        update = self.get_next_update(arm)
        order = self.state.particles.means[arm].argsort()
        ordered_weights = self._get_weights(arm)[order]
        members, masses = _stratify(ordered_weights, ATOM_COUNT)
        # Each atom has its stratum's average mean, so that the paths start at the posterior mean.
        edges = np.concatenate([[0], masses.cumsum()])
        partial_sums = np.concatenate([[0], (ordered_weights * self.state.particles.means[arm, order]).cumsum()])
        means = np.diff(np.interp(edges, np.concatenate([[0], ordered_weights.cumsum()]), partial_sums)) / masses
        positions = self.state.particles.positions.T[order[members]]
        log_likelihoods = compute_log_likelihoods(self.state.model, positions, update.node_columns)
        likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=0).clip(-1e300)) + 1e-300
        likelihoods *= update.node_probabilities / (masses @ likelihoods)
        likelihoods /= likelihoods.sum(axis=1, keepdims=True)
        return DiscreteModel(masses, means, likelihoods)


def _choose_surrogate_kind(skewness: Floats) -> SurrogateKind:
    """Choose the family for all arms by the arm whose next update is most skewed."""
    strongest = skewness[np.abs(skewness).argmax()]
    if abs(strongest) <= MAX_SYMMETRIC_SKEWNESS:
        return SurrogateKind.SYMMETRIC
    return SurrogateKind.RIGHT_SKEWED if strongest > 0 else SurrogateKind.LEFT_SKEWED


def build_mean_process(
    kind: SurrogateKind, parameters: SurrogateParameters, mean: Array, std: Array, pulls: Array
) -> ScaledMeanProcess:
    """Return the conjugate process that matches the current `mean` and `std`, of shape (K, ...). JAX-traceable."""
    shape = (len(mean),) + (1,) * (mean.ndim - 1)
    pseudo_count, skewness, low, width = (part.reshape(shape) if part.ndim == 1 else part for part in parameters)
    if kind is SurrogateKind.BINARY:
        alpha, beta = _match_beta((mean - low) / width, std / width)
        return ScaledMeanProcess(MomentMatchedBetaProcess(alpha, beta), low, width)
    skew_sign = {SurrogateKind.SYMMETRIC: 0, SurrogateKind.RIGHT_SKEWED: 1}.get(kind, -1)
    scaled = build_surrogate_process(mean, std, UpdateMoments(pseudo_count + pulls, skewness), skew_sign)
    if kind is SurrogateKind.FINITE:
        return scaled._replace(process=MomentMatchedBetaProcess(*scaled.process.get_parameters()))
    return scaled


def _match_beta(mean: Array, std: Array) -> tuple[Array, Array]:
    """Return the parameters of the Beta distribution with these moments. JAX-traceable."""
    rate = mean.clip(1e-12, 1 - 1e-12)
    count = get_array_namespace(mean).clip(rate * (1 - rate) / (std**2 + 1e-30) - 1, 1e-3, 1e15)
    return count * rate, count * (1 - rate)


class IndependentApproximation:
    def __repr__(self) -> str:
        return f"{super().__repr__()}, an approximation: each arm's mean and variance, and none of their dependence"


class BetaMarginals(IndependentApproximation, Beta):
    """The marginals of dependent arms with 0/1 rewards."""


class NormalMarginals(IndependentApproximation, Normal):
    """The marginals of other dependent arms. With this noise, an arm learns from its next reward as the model does."""


def _stratify(weights: Floats, count: int) -> tuple[Array, Floats]:
    """Cut the cumulative weight into strata that are finer in the tails. Return each one's median index and mass."""
    from_normal_score = ndtr(ATOM_OVERDISPERSION * ndtri(np.linspace(0, 1, count + 1)))
    edges = 0.9 * from_normal_score + 0.1 * np.linspace(0, 1, count + 1)
    return invert_cdf(weights, (edges[1:] + edges[:-1]) / 2), np.diff(edges)


def _compute_shape(centered: Floats, weights: Floats) -> tuple[float, float]:
    """Return the skewness and the excess kurtosis."""
    standardized = centered / max(float(np.sqrt(centered**2 @ weights)), 1e-100)
    return float(standardized**3 @ weights), float(standardized**4 @ weights - 3)
