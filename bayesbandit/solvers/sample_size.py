"""The optimal fixed size of a balanced test, before one arm is deployed ("test and roll", Feit and Berman 2019)."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar

from bayesbandit._utils.concurrency import map_parallel
from bayesbandit._utils.typing import Array
from bayesbandit.posteriors.base import Posterior
from bayesbandit.posteriors.capabilities import has_surrogate
from bayesbandit.solvers.arm_dynamics import PathDynamics, build_arm_dynamics
from bayesbandit.solvers.horizon import DiscountedHorizon
from bayesbandit.solvers.kernels.expected_maximum import compute_expected_beta_maximum, compute_expected_maximum
from bayesbandit.solvers.state_spaces import ArmStateSpace, build_state_space

NODE_COUNT = 2001
MAX_EXHAUSTIVE_SIZE = 100  # below this size, discrete outcomes make the gain multimodal, so every size is considered
MAX_ENUMERATED_COUNTS = 10**7  # the size times the number of distinct Beta arms


class EvenTest(NamedTuple):
    size: int
    """The number of pulls of each arm."""
    gain: float
    """The expected total reward, minus that of deploying the current leader."""


def optimal_test_size(
    posterior: Posterior, horizon: int, *, minimize: bool = False, columns: Mapping[str, ArrayLike] | None = None
) -> int:
    """Return the number of pulls of each arm that maximizes the total reward if the leader then gets all other pulls.

    Parameters
    ----------
    posterior : Posterior
        K independent arms.
    horizon : int
        The total number of pulls, including those of the test.
    minimize : bool, default False
        Whether rewards are costs.
    columns : mapping, optional
        For a NumPyro model, the values of its input columns in future observations.
    """
    return optimize_even_test(posterior, horizon, minimize=minimize, columns=columns).size


def optimize_even_test(
    posterior: Posterior, horizon: int, *, minimize: bool, columns: Mapping[str, ArrayLike] | None = None
) -> EvenTest:
    """Return the size that `optimal_test_size` returns, with its gain."""
    horizon = int(DiscountedHorizon.from_finite_horizon(1, horizon).horizon)
    space, inverse_indices = build_state_space(posterior, minimize=minimize, columns=columns).deduplicate()
    arm_count = len(inverse_indices)
    if arm_count == 1:
        return EvenTest(0, 0.0)
    multiplicities = np.bincount(inverse_indices)
    relative_means = space.compute_means() - space.compute_means().max()
    round_gain = float(multiplicities @ relative_means)
    compute_improvement = cache(_build_improvement_function(space, multiplicities))

    def compute_gain(size: int, improvement: float | None = None) -> float:
        improvement = compute_improvement(size) if improvement is None else improvement
        return size * round_gain + (horizon - size * arm_count) * improvement

    # The gain can be negative at small sizes and positive at larger ones, so the search starts with a global scan.
    # It descends, because the improvement at one size bounds that at all smaller ones (Jensen's inequality).
    max_size = horizon // arm_count
    geometric_sizes = np.geomspace(1, max_size or 1, 60).astype(int).clip(max=max_size)
    sizes = np.union1d(np.arange(min(max_size, MAX_EXHAUSTIVE_SIZE) + 1), geometric_sizes).tolist()
    stds = space.posterior.std()
    max_improvement = float(multiplicities @ (np.hypot(stds, relative_means) + relative_means)) / 2
    best = EvenTest(0, 1e-12 * horizon * float(np.abs(space.mean_process.unit).max()))
    for size in reversed(sizes[1:]):
        if compute_gain(size, max_improvement) > best.gain:
            max_improvement = compute_improvement(size)
            if compute_gain(size) > best.gain:
                best = EvenTest(size, compute_gain(size))
    if best.size < MAX_EXHAUSTIVE_SIZE:
        return best if best.size else EvenTest(0, 0.0)
    index = sizes.index(best.size)
    bounds = sizes[index - 1], sizes[min(index + 1, len(sizes) - 1)]
    optimum = round(minimize_scalar(lambda size: -compute_gain(round(size)), bounds=bounds, options={"xatol": 1}).x)
    size = max([best.size, *range(max(optimum - 2, 1), min(optimum + 2, max_size) + 1)], key=compute_gain)
    return EvenTest(size, compute_gain(size))


def _build_improvement_function(space: ArmStateSpace, multiplicities: Array) -> Callable[[int], float]:
    """Return the function from a test's size to the expected increase of the highest signed posterior mean."""
    means = space.compute_means()
    beta_arms = space.get_beta_parameters()
    dynamics = map_parallel(build_arm_dynamics, space.split()) if has_surrogate(space.posterior) else []

    def compute_improvement(size: int) -> float:
        if beta_arms is not None and size * len(means) <= MAX_ENUMERATED_COUNTS:
            improvement = compute_expected_beta_maximum(beta_arms.alpha, beta_arms.beta, multiplicities, size)
            return (beta_arms.high - beta_arms.low) * improvement
        process, _, unit = space.mean_process
        rule = process[:, None].discretize_transition(process.get_initial_mean()[:, None], 0, size, NODE_COUNT)
        final_means = means - means.max() + space.sign * unit * rule.increments[..., 0]
        points, masses = (list(part.T) for part in np.broadcast_arrays(final_means, rule.weights[..., 0]))
        for index, arm in enumerate(dynamics):
            if isinstance(arm, PathDynamics):
                points[index] = arm.interpolate_paths(size) - means.max()
                masses[index] = arm.paths.weights
        starts = np.cumsum([0, *map(len, points)])
        order = np.concatenate(
            [start + each.argsort(kind="stable") for start, each in zip(starts, points, strict=False)]
        )
        return compute_expected_maximum(
            np.concatenate(points)[order], np.concatenate(masses)[order], starts, multiplicities
        )

    return compute_improvement
