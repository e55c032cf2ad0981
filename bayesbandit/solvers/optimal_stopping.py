"""The Bayes-optimal rule for ending a test and giving one arm to the rest of a population (Anscombe 1963).

A round of the test pulls each unknown arm once. The state is the number of rounds, the first arm's posterior mean (the
level), and the second arm's mean minus the first's (the gap). Values exclude the level times the remaining pulls, which
is a martingale. Later rounds are grouped into stages, so that the cost is logarithmic in the horizon.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bayesbandit._utils.concurrency import map_parallel
from bayesbandit._utils.typing import Array, Floats
from bayesbandit._utils.validation import validate_range
from bayesbandit.errors import InputError
from bayesbandit.posteriors.base import Posterior
from bayesbandit.solvers.arm_dynamics import ArmDynamics, build_arm_dynamics
from bayesbandit.solvers.horizon import DiscountedHorizon
from bayesbandit.solvers.kernels.dirichlet_arm import find_max_depth
from bayesbandit.solvers.kernels.surface import interpolate_surface
from bayesbandit.solvers.state_spaces import ArmStateSpace, CountStateSpace, build_state_space

if TYPE_CHECKING:
    import pandas as pd

BATCH_FRACTION = 0.025
GAP_COUNT = 121
MAX_EXACT_STATES = 20_000  # of one arm: 198 rounds of a Beta arm
OVERSHOOT = 0.5826  # the mean overshoot of a Gaussian random walk, in sds of a step (Chernoff 1965)


@dataclass(frozen=True, eq=False)
class StoppingSolution:
    """The result of `solve_stopping`.

    Attributes
    ----------
    value : float
        The expected total reward of the optimal rule, net of the costs of sampling.
    gain : float
        The amount by which `value` is better than committing to the leader now.
    should_stop : bool
        Whether it is optimal to commit now.
    expected_pulls : float
        The expected number of further pulls of each unknown arm before committing.
    gap : float
        The current posterior mean of `labels[1]` minus that of `labels[0]`.
    boundary : DataFrame
        After `pulls` more pulls of each unknown arm, the test continues while the gap is between `lower` and `upper`.
        Where the variance depends on the mean, the limits are those at the first arm's current mean.
    labels : pair of str
        The arms' names. For one arm, the first is "known value".
    minimize : bool
    """

    value: float
    gain: float
    should_stop: bool
    expected_pulls: float
    gap: float
    labels: tuple[str, str]
    minimize: bool
    boundary: pd.DataFrame = field(repr=False)

    def to_dict(self) -> dict[str, object]:
        """Return the scalar results, as JSON-compatible values."""
        return {name: getattr(self, name) for name in ("value", "gain", "should_stop", "expected_pulls")}


def solve_stopping(
    posterior: Posterior,
    horizon: int,
    cost: float = 0.0,
    *,
    known_value: float | None = None,
    minimize: bool = False,
    columns: Mapping[str, ArrayLike] | None = None,
) -> StoppingSolution:
    """Return the optimal rule for when to end a balanced test and give the leading arm all remaining pulls.

    Parameters
    ----------
    posterior : Posterior
        Two independent arms, or one that is compared with `known_value`.
    horizon : int
        The population: the number of pulls during and after the test, at most 10^9.
    cost : float, default 0.0
        The cost of each pull during the test, in units of the reward.
    known_value : float, optional
        For one arm, the mean reward of its alternative. The default is 0.
    minimize : bool, default False
        Whether rewards are costs.
    columns : mapping, optional
        For a NumPyro model, the values of its input columns in future observations.
    """
    import pandas as pd

    horizon = int(DiscountedHorizon.from_finite_horizon(1, horizon).horizon)
    cost = validate_range("cost", cost, 0, np.inf, "[)")
    space = build_state_space(posterior, minimize=minimize, columns=columns)
    if len(space) > 2:
        raise InputError(f"solve_stopping takes one or two arms, not {len(space):,}. For more, use optimal_test_size.")
    if len(space) == 2 and known_value is not None:
        raise InputError("known_value is the alternative to one arm, and this posterior has two.")
    known_value = validate_range("known_value", 0 if known_value is None else known_value, -np.inf, np.inf, "()")
    level, mean = [space.sign * known_value, *space.compute_means()][-2:]
    problem = _StoppingProblem(space, horizon, cost, float(level))
    continuation, expected_pulls, boundary = problem.solve(float(mean - level))
    gain = float(continuation - horizon * max(mean - level, 0))
    should_stop = bool(gain <= 1e-13 * horizon * abs(mean - level))
    gain = 0.0 if should_stop else gain
    pulls, lower, upper = boundary.T
    lower, upper = np.sort(space.sign * np.array([lower, upper]), axis=0)
    first_label, second_label = ("known value", *space.posterior.arms)[-2:]
    return StoppingSolution(
        value=float(space.sign * (horizon * max(level, mean) + gain)),
        gain=gain,
        should_stop=should_stop,
        expected_pulls=0.0 if should_stop else max(expected_pulls, 1.0),
        gap=float(space.sign * mean - space.sign * level),
        labels=(first_label, second_label),
        minimize=bool(minimize),
        boundary=pd.DataFrame({"pulls": pulls.astype(int), "lower": lower, "upper": upper}),
    )


class _Surface(NamedTuple):
    """The value and the expected number of rounds (2, level_count, gap_count) of continuing, after `pulls` rounds."""

    pulls: int
    levels: Floats
    gaps: Floats
    continuation: Floats | None
    """None at the end of the horizon."""


@dataclass(frozen=True, eq=False)
class _StoppingProblem:
    space: ArmStateSpace
    horizon: int
    cost: float
    level: float

    @cached_property
    def arms(self) -> list[ArmDynamics]:
        unique_arms, inverse_indices = self.space.deduplicate()
        dynamics = map_parallel(build_arm_dynamics, unique_arms.split())
        return [dynamics[index] for index in inverse_indices]

    @property
    def round_count(self) -> int:
        return self.horizon // len(self.space)

    def solve(self, gap: float) -> tuple[float, float, Floats]:
        """Return the value and expected rounds of continuing now, and the boundary's rows (pulls, lower, upper)."""
        if self.round_count == 0:
            return -math.inf, 0.0, np.zeros((1, 3))
        exact_depth = 0
        if isinstance(self.space, CountStateSpace):
            exact_depth = min(find_max_depth(self.space.outcome_count, MAX_EXACT_STATES), self.round_count)
        stage_pulls = self._build_stage_pulls(exact_depth)
        surface = _Surface(self.round_count, np.empty(0), np.empty(0), None)
        exact_terminal = surface
        boundary = [(self.round_count, 0.0, 0.0)]
        for pulls, next_pulls in reversed(list(pairwise(stage_pulls))):
            next_surface = surface
            levels, gaps = self._build_grid(pulls)
            surface = _Surface(pulls, levels, gaps, self._back_up(pulls, levels, gaps, next_surface))
            boundary.append((pulls, *self._find_boundary(surface, next_pulls - pulls)))
            if pulls == exact_depth:
                exact_terminal = surface
        if exact_depth:
            value, rounds = self._solve_exact_rounds(exact_terminal)
        else:
            value, rounds = self._back_up(0, np.array([self.level]), np.array([[gap]]), next_surface).ravel()
        rows = np.array(boundary[::-1])
        last_open_row = np.flatnonzero(rows[:, 1] < rows[:, 2]).max(initial=-1)
        return float(value), float(rounds), rows[: last_open_row + 2]

    def _compute_max_batch(self, pulls: int) -> int:
        """Return the number of rounds over which the posterior and the remaining horizon change little."""
        pseudo_count = min(arm.pseudo_count for arm in self.arms)
        return max(int(BATCH_FRACTION * min(pseudo_count + pulls, self.round_count)), 1)

    def _build_stage_pulls(self, exact_depth: int) -> list[int]:
        stage_pulls = [0]
        while (pulls := stage_pulls[-1]) < self.round_count:
            batch = min(self._compute_max_batch(pulls), int(4 * BATCH_FRACTION * pulls))
            stage_pulls.append(min(pulls + max(batch, 1), self.round_count))
        return sorted({*stage_pulls, exact_depth})

    def _build_grid(self, pulls: int) -> tuple[Floats, Floats]:
        """Return the levels (R,) and the sinh-spaced gaps (R, P). One level suffices if the variance is constant."""
        levels = self.arms[0].build_levels(pulls) if len(self.arms) == 2 and pulls else np.array([self.level])
        rows = levels[:, None]
        batch = self._compute_max_batch(pulls)
        # A known value may lie outside the support, or where the variance is far below that of the arm.
        means = rows if len(self.arms) == 2 else np.append(rows, self.space.compute_means()[None], axis=1)
        scales = np.sqrt(sum(arm.compute_step_std(means, pulls, batch) ** 2 for arm in self.arms)).max(axis=1)
        extents = np.sum(
            [arm.compute_extent(means, pulls, self.round_count - pulls).max(axis=1) for arm in self.arms], 0
        )
        ends = np.arcsinh(np.array([-1, 1]) * extents[:, None] / scales[:, None])
        gap_count = GAP_COUNT if len(levels) > 1 else 2 * GAP_COUNT - 1
        gaps = scales[:, None] * np.sinh(np.linspace(ends[:, 0], ends[:, 1], gap_count, axis=1))
        return levels, np.ascontiguousarray(gaps + 0 * rows)

    def _evaluate(self, surface: _Surface, levels: Array, gaps: Floats) -> Floats:
        """Return the optimal value and the expected rounds (2, ...) in these states."""
        stop_values = (self.horizon - surface.pulls * len(self.space)) * gaps.clip(0)
        stopped = np.array([stop_values, np.zeros(gaps.shape)])
        if surface.continuation is None:
            return stopped
        points = np.broadcast_to(levels, gaps.shape).ravel().copy(), gaps.ravel()
        continued = interpolate_surface(surface.levels, surface.gaps, surface.continuation, *points)
        continued = continued.reshape(stopped.shape)
        return np.where(continued[0] > stop_values, continued, stopped)

    def _back_up(self, pulls: int, levels: Floats, gaps: Floats, next_surface: _Surface) -> Floats:
        """Return the value and the expected rounds (2, R, P) of continuing until `next_surface`."""
        batch = next_surface.pulls - pulls
        levels = levels[:, None]
        increments, weights = self.arms[-1].discretize_transition(levels + gaps, pulls, batch)
        level_increments = np.zeros((1, 1, 1, 1))
        if len(self.arms) == 2:
            level_increments, level_weights = (
                part[:, None] for part in self.arms[0].discretize_transition(levels, pulls, batch)
            )
            weights = level_weights * weights
        outcomes = self._evaluate(next_surface, levels + level_increments, gaps + increments - level_increments)
        continuation: Floats = np.ascontiguousarray((weights * outcomes).sum(axis=(1, 2)))
        continuation[0] += batch * (gaps - self.cost * len(self.space))
        continuation[1] += batch
        return continuation

    def _find_boundary(self, surface: _Surface, batch: int) -> tuple[float, float]:
        """Return the limits of the interval around the gap 0 in which it is optimal to continue, at `self.level`."""
        assert surface.continuation is not None
        remaining = self.horizon - surface.pulls * len(self.space)
        advantages = surface.continuation[0] - remaining * surface.gaps.clip(0)
        center = surface.gaps.shape[1] // 2
        distances = np.zeros((2, len(surface.levels)))
        for side, direction in enumerate((-1, 1)):
            side_gaps = np.abs(surface.gaps[:, center::direction])
            for row, values in enumerate(advantages[:, center::direction]):
                if values[0] > 0:
                    end = int((values <= 0).argmax())
                    crossing = np.interp(0, -values[end - 1 : end + 1], side_gaps[row, end - 1 : end + 1]) if end else 0
                    distances[side, row] = crossing or side_gaps[row, -1]
        lower, upper = (np.interp(self.level, surface.levels, side) for side in distances)
        if not lower:
            return 0.0, 0.0
        # A rule that can stop after every round continues further than one that must finish the stage.
        variances = sum(arm.compute_step_std(self.level, surface.pulls, batch).item() ** 2 for arm in self.arms)
        correction = OVERSHOOT * math.sqrt(variances) * (1 - batch**-0.5)
        is_testing_free = len(self.arms) == 1 and self.cost == 0
        return -float(lower + correction), math.inf if is_testing_free else float(upper + correction)

    def _solve_exact_rounds(self, terminal: _Surface) -> tuple[float, float]:
        """Return the value and the expected rounds of continuing now, on the outcome counts up to `terminal`."""
        chains = [arm.build_chain(terminal.pulls + 1) for arm in self.space.split()]

        def get_states(pulls: int) -> tuple[Floats, Floats]:
            levels = chains[0].means[pulls][:, None] if len(chains) == 2 else np.array([[self.level]])
            return levels, chains[-1].means[pulls] - levels

        values, rounds = self._evaluate(terminal, *get_states(terminal.pulls))
        for pulls in reversed(range(terminal.pulls)):
            values, rounds = (part @ chains[-1].steps[pulls].T for part in (values, rounds))
            if len(chains) == 2:
                values, rounds = (chains[0].steps[pulls] @ part for part in (values, rounds))
            gaps = get_states(pulls)[1]
            values += gaps - self.cost * len(chains)
            stop_values = (self.horizon - pulls * len(chains)) * gaps.clip(0)
            is_continuing = (values > stop_values) | (pulls == 0)
            values = np.where(is_continuing, values, stop_values)
            rounds = np.where(is_continuing, rounds + 1, 0)
        return values.item(), rounds.item()
