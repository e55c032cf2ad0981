"""A Monte Carlo lower bound on Bayes regret, by information relaxation (Brown, Smith and Sun 2010).

A clairvoyant sees every reward and every true mean, and allocates the pulls to minimize its regret plus a penalty. If
the penalty has mean 0 under every non-anticipative policy, the clairvoyant's expected minimum bounds the regret of all
of them. The penalty is a weighted sum of martingales from the stopping problems of `rival_bound`. Its weights are
optimized on one sample and evaluated on another.

Long horizons are affordable because a policy is also allowed to see an arm's rewards up to the end of the current
stage, whose lengths grow geometrically.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize

from bayesbandit._utils.concurrency import map_parallel
from bayesbandit._utils.typing import Array, Floats
from bayesbandit._utils.validation import create_seed_sequence
from bayesbandit.posteriors.base import Posterior
from bayesbandit.solvers.arm_samplers import ArmPaths, ArmSampler, build_arm_sampler
from bayesbandit.solvers.bounds import compute_deterministic_regret_bound
from bayesbandit.solvers.conjugate_arms import ConjugateArm
from bayesbandit.solvers.horizon import DiscountedHorizon
from bayesbandit.solvers.kernels.allocation import compute_martingale_penalties, solve_allocations
from bayesbandit.solvers.rival_bound import CostTables, build_stage_pulls, solve_cost_tables
from bayesbandit.solvers.state_spaces import build_state_space

PENALTY_WEIGHTS = np.array([0.35, 0.7])
PHASE_COUNT = 3
BATCH_FRACTION = 0.06
TRAINING_PATHS = 8000  # samples times arms
EVALUATION_PATHS = 60_000
MIN_EVALUATION_SAMPLES = 200
TRAINING_BLOCKS = 256
EVALUATION_BLOCKS = 2048
PATHS_PER_TASK = 1000
MAX_ARMS = 200
MAX_TABLE_COUNT = 240
MAX_EVALUATIONS = 25
HORIZON_LEVELS = np.array([0.05, 0.2, 0.45, 0.75])


class RegretBound(NamedTuple):
    """A lower bound on the Bayes regret of every policy."""

    value: float
    se: float
    """The Monte Carlo standard error, which is 0 if a deterministic bound is higher."""


def estimate_regret_bound(
    posterior: Posterior,
    horizon: int,
    seed: int | None = 0,
    *,
    discount: float = 1.0,
    minimize: bool = False,
    columns: Mapping[str, ArrayLike] | None = None,
) -> RegretBound:
    """Return a lower bound on the Bayes regret of every policy, with the true arms drawn from `posterior`.

    It is the higher of an information relaxation and the bound that `upper_bound` implies. The relaxation needs at
    most 200 arms of a built-in conjugate family or of a fit.

    Parameters
    ----------
    posterior : Posterior
        K independent arms.
    horizon : int
    seed : int or None, default 0
    discount : float, default 1.0
        In [0, 1].
    minimize : bool, default False
        Whether rewards are costs.
    columns : mapping, optional
        For a NumPyro model, the values of its input columns in future observations.
    """
    discounted_horizon = DiscountedHorizon.from_finite_horizon(discount, horizon)
    rng = np.random.default_rng(create_seed_sequence(seed))
    space = build_state_space(posterior, minimize=minimize, columns=columns)
    deterministic_bound = RegretBound(compute_deterministic_regret_bound(space, discounted_horizon), 0.0)
    if not 1 < len(space) <= MAX_ARMS:
        return deterministic_bound
    unique_arms, inverse_indices = space.deduplicate()
    arms = [sampler for arm in unique_arms.split() if (sampler := build_arm_sampler(arm, horizon))]
    if len(arms) < len(unique_arms):
        return deterministic_bound
    horizons, probabilities = _discretize_random_horizon(discounted_horizon)
    bounds = [_estimate_relaxation(arms, inverse_indices, int(each), 1 / len(horizons), rng) for each in horizons]
    values, standard_errors = np.transpose(bounds) * probabilities
    estimate = RegretBound(float(values.sum()), float(np.linalg.norm(standard_errors)))
    return estimate if estimate.value - 2 * estimate.se > deterministic_bound.value else deterministic_bound


def _discretize_random_horizon(horizon: DiscountedHorizon) -> tuple[Array, Floats]:
    """Return undiscounted horizons and probabilities, whose mixture has no more optimal regret than `horizon`.

    A discount is a geometric horizon. Revealing it, or rounding it down, cannot increase the optimal regret.
    """
    if horizon.discount in (0, 1):
        return np.array([horizon.compute_truncation_depth(1)]), np.ones(1)
    horizons = np.unique((1 + np.log1p(-HORIZON_LEVELS) // np.log(horizon.discount)).clip(max=horizon.horizon))
    return horizons, -np.diff(horizon.discount ** (horizons - 1), append=0)


class _Scenarios(NamedTuple):
    """Sampled bandits. Each array has shape (S, K), and is in the units of each arm's signed process."""

    units: Floats
    true_means: Floats
    parameters: Array
    best_rivals: Floats
    second_rivals: Floats


class _PenalizedCosts(NamedTuple):
    """The terms of each arm's cost in reward units, as functions `intercepts + slopes * pulls` of the stage."""

    regrets: Floats
    """Shape (S, K): the regret of one pull."""
    intercepts: Array
    """Shape (F, S, K, J), for F martingales."""
    slopes: Array
    """Shape (G, S, K, J), for the first G. The others are constant within a stage."""

    def solve(self, weights: Floats, stage_pulls: Array, max_blocks: int) -> tuple[Floats, Floats]:
        """Return the clairvoyant's minimum (S,) under the penalty `weights` (F,), and its gradients (F, S)."""
        intercepts = np.einsum("f,f...", weights, self.intercepts)
        slopes = self.regrets[..., None] + np.einsum("f,f...", weights[: len(self.slopes)], self.slopes)
        totals, pull_counts = solve_allocations(intercepts, slopes, stage_pulls, max_blocks)
        optimum = (slice(None), *np.indices(pull_counts.shape), np.searchsorted(stage_pulls, pull_counts))
        gradients = self.intercepts[optimum].sum(axis=2)
        gradients[: len(self.slopes)] += (self.slopes[optimum] * pull_counts).sum(axis=2)
        return totals, gradients


@dataclass(frozen=True, eq=False)
class _ArmPenalty:
    """One distinct arm's cost tables, on a grid of the best rival and of its lead over the second."""

    best_nodes: Floats
    lead_nodes: Floats
    tables: CostTables

    @classmethod
    def from_rivals(
        cls, arm: ConjugateArm, best: Floats, second: Floats, table_count: int, stage_pulls: Array
    ) -> _ArmPenalty:
        """Solve about `table_count` tables, at quantiles of sampled rivals."""
        lead_count = 3 if np.isfinite(second).all() and table_count >= 24 else 1
        best_count = min(max(table_count // lead_count, 3), 20)
        best_nodes = np.quantile(best, np.sin(np.pi / 2 * (np.arange(best_count) + 0.5) / best_count) ** 2)
        lead_nodes = np.quantile(best - second, (np.arange(lead_count) + 0.5) / lead_count, method="nearest")
        rivals = np.array([best_nodes.repeat(lead_count), np.subtract.outer(best_nodes, lead_nodes).ravel()])
        horizon = DiscountedHorizon(1, int(stage_pulls[-1]))
        return cls(best_nodes, lead_nodes, solve_cost_tables(arm, rivals, PENALTY_WEIGHTS, stage_pulls, horizon))

    def compute_increments(self, paths: ArmPaths, best: Floats, second: Floats) -> Floats:
        """Return the martingale increments (W, S, J) of the cost along the `paths`."""
        best_indices, lead_indices = (
            np.searchsorted((nodes[1:] + nodes[:-1]) / 2, values)
            for nodes, values in ((self.best_nodes, best), (self.lead_nodes, best - second))
        )
        table_indices = best_indices * len(self.lead_nodes) + lead_indices
        gaps = paths.means - best[:, None]
        return compute_martingale_penalties(*self.tables[1:], table_indices, gaps, paths.nodes, paths.step_variances)


def _estimate_relaxation(
    arms: list[ArmSampler], inverse_indices: Array, horizon: int, budget: float, rng: np.random.Generator
) -> RegretBound:
    """Return the bound at an undiscounted horizon, with the fraction `budget` of the usual number of samples."""
    stage_pulls = build_stage_pulls(horizon, BATCH_FRACTION)
    arm_count = len(inverse_indices)
    task_size = max(PATHS_PER_TASK // arm_count, 10)
    pilot = _sample_scenarios(arms, inverse_indices, 1000, rng)

    def build_penalty(index: int) -> _ArmPenalty:
        best = pilot.best_rivals[:, inverse_indices == index].ravel()
        second = pilot.second_rivals[:, inverse_indices == index].ravel()
        return _ArmPenalty.from_rivals(
            arms[index].arm, best, second, int(budget * MAX_TABLE_COUNT / len(arms)), stage_pulls
        )

    penalties = map_parallel(build_penalty, range(len(arms)))

    def sample_costs(task_rng: np.random.Generator) -> _PenalizedCosts:
        scenarios = _sample_scenarios(arms, inverse_indices, task_size, task_rng)
        return _compute_penalized_costs(arms, penalties, inverse_indices, scenarios, stage_pulls, task_rng)

    budget /= arms[0].relative_cost
    training_task_count = max(round(budget * TRAINING_PATHS / arm_count / task_size), 2)
    weights = _optimize_weights(map_parallel(sample_costs, rng.spawn(training_task_count)), stage_pulls)
    sample_count = max(budget * EVALUATION_PATHS / arm_count, MIN_EVALUATION_SAMPLES)
    task_rngs = rng.spawn(round(sample_count / task_size))
    totals = np.concatenate(
        map_parallel(lambda each: sample_costs(each).solve(weights, stage_pulls, EVALUATION_BLOCKS)[0], task_rngs)
    )
    return RegretBound(float(totals.mean()), float(totals.std(ddof=1) / np.sqrt(len(totals))))


def _sample_scenarios(
    arms: list[ArmSampler], inverse_indices: Array, size: int, rng: np.random.Generator
) -> _Scenarios:
    origins, units, true_means = np.empty((3, size, len(inverse_indices)))
    parameters = []
    for index, sampler in enumerate(arms[unique_index] for unique_index in inverse_indices):
        arm = sampler.arm
        origins[:, index], units[:, index] = (
            arm.sample_scales(size, rng) if arm.sample_scales else (arm.origin, arm.unit)
        )
        true_means[:, index], arm_parameters = sampler.sample_true_means(size, rng)
        parameters.append(arm_parameters)
    true_rewards = origins + units * true_means
    padded_rewards = np.column_stack([true_rewards, np.full(size, -np.inf)])
    first, second, third = np.sort(padded_rewards).T[:-4:-1, :, None]
    best_rivals = np.where(true_rewards >= first, second, first)
    second_rivals = np.where(true_rewards >= second, third, second)
    rivals = (best_rivals - origins) / units, (second_rivals - origins) / units
    return _Scenarios(units, true_means, np.transpose(parameters), *rivals)


def _compute_penalized_costs(
    arms: list[ArmSampler],
    penalties: list[_ArmPenalty],
    inverse_indices: Array,
    scenarios: _Scenarios,
    stage_pulls: Array,
    rng: np.random.Generator,
) -> _PenalizedCosts:
    """Return the regret and the martingales.

    They are the error with which the posterior predicts the arm's shortfall from its best rival, summed over its pulls;
    the same for its excess over that rival, summed over the other steps; and the martingale parts of the tabulated
    costs. Each is split into overlapping phases of the log of the pulls, which have their own weights.
    """
    units, true_means, parameters, best_rivals, second_rivals = scenarios
    means, excess = np.empty((2, *units.shape, len(stage_pulls)))
    increments = np.empty((len(PENALTY_WEIGHTS), *means.shape))
    shape = (len(means), -1, len(stage_pulls))
    for index, (sampler, penalty) in enumerate(zip(arms, penalties, strict=True)):
        copies = inverse_indices == index
        best = best_rivals[:, copies].ravel()
        paths = sampler.sample_paths(parameters[:, copies].ravel(), best, stage_pulls, rng)
        means[:, copies] = paths.means.reshape(shape)
        excess[:, copies] = paths.excess.reshape(shape)
        arm_increments = penalty.compute_increments(paths, best, second_rivals[:, copies].ravel())
        increments[:, :, copies] = arm_increments.reshape(len(increments), *shape)
    true_gaps = true_means - best_rivals
    excess_errors = units[..., None] * (excess - true_gaps.clip(0)[..., None])
    shortfall_errors = excess_errors - units[..., None] * (means - true_means[..., None])
    log_pulls = np.log1p(stage_pulls) / np.log1p(stage_pulls[-1]) * (PHASE_COUNT - 1)
    phases = (1 - np.abs(log_pulls - np.arange(PHASE_COUNT)[:, None])).clip(0)
    phases = phases[:, None, None]
    cost_martingales = (units[..., None] * increments[:, None] * phases).cumsum(axis=-1)
    slopes = np.concatenate([phases * shortfall_errors, -phases * excess_errors])
    shortfall_slopes, excess_slopes = np.split(slopes, 2)
    stage_sums = (shortfall_slopes * np.diff(stage_pulls, prepend=-1)).cumsum(axis=-1)
    intercepts = [
        stage_sums - shortfall_slopes * (stage_pulls + 1),
        -stage_pulls[-1] * excess_slopes,
        *cost_martingales,
    ]
    return _PenalizedCosts(units * (-true_gaps).clip(0), np.concatenate(intercepts), slopes)


def _optimize_weights(training_costs: list[_PenalizedCosts], stage_pulls: Array) -> Floats:
    """Maximize the mean of the clairvoyant's minimum, which is concave in the penalty's weights."""
    initial_weights = np.repeat([1.0, 0.8, 0.3, 0.8], PHASE_COUNT)

    def evaluate_weights(weights: Floats) -> tuple[Floats, Floats]:
        solve = partial(_PenalizedCosts.solve, weights=weights, stage_pulls=stage_pulls, max_blocks=TRAINING_BLOCKS)
        totals, gradients = zip(*map_parallel(solve, training_costs), strict=True)
        return np.concatenate(totals), np.hstack(gradients)

    # The martingales are strongly correlated, so the search is in coordinates that whiten the gradients.
    totals, gradients = evaluate_weights(initial_weights)
    scale = np.sqrt(np.mean(totals**2))
    if scale == 0:
        return initial_weights
    moments = gradients @ gradients.T / (len(totals) * scale**2)
    basis = np.linalg.inv(np.linalg.cholesky(moments + 1e-3 * np.eye(len(moments)))).T / 4

    def compute_loss(coordinates: Floats) -> tuple[float, Floats]:
        totals, gradients = evaluate_weights(initial_weights + basis @ coordinates)
        return -totals.mean() / scale, -gradients.mean(axis=1) @ basis / scale

    result = optimize.minimize(
        compute_loss,
        np.zeros(len(basis)),
        method="L-BFGS-B",
        jac=True,
        options={"maxfun": MAX_EVALUATIONS, "ftol": 1e-4},
    )
    weights: Floats = initial_weights + basis @ result.x
    return weights
