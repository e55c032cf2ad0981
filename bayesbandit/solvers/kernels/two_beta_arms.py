"""Cache-blocked backward induction for two Beta arms, the case that is solved at the longest horizons.

A level holds the values after some number of pulls of the first arm, as `[second arm's state, first arm's successes]`.
It is split into tiles along the last axis, whose elements are the vector lanes. Each tile passes through a strip of
levels in a small buffer, so only one level of each strip reaches main memory. With equal priors, the states in which
the second arm has more pulls than the first follow by symmetry, and are omitted.

A value is stored as its excess over that of keeping the current leader. It is computed only in a band of states whose
rates differ by at most `BAND_WIDTH` standard deviations of the change that the remaining pulls can make. Outside it,
the leader changes with a probability below `exp(-BAND_WIDTH**2 / 2)` (Azuma's inequality), and the excess counts as 0.

The advantage of the second arm increases with its successes (Berry 1972), so the policy is a threshold on them for each
value of the other three counts. It is stored as the number of success counts at which the first arm is optimal plus the
number at which it is strictly better: the arms tie if twice the successes plus 1 equals it.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched, pairwise
from typing import NamedTuple

import numpy as np

from bayesbandit._utils.concurrency import get_cpu_count
from bayesbandit._utils.jit import compile_kernel
from bayesbandit._utils.progress import create_progress_bar
from bayesbandit._utils.typing import Array, Floats
from bayesbandit.solvers.kernels.joint_induction import TIE_TOLERANCE

BAND_WIDTH = 6.5
STRIP_DEPTH = 24
MAX_TILE_WIDTH = 128
VECTOR_WIDTH = 4
STRIDE = MAX_TILE_WIDTH + STRIP_DEPTH + 2 * VECTOR_WIDTH  # Numba vectorizes the in-place update only if it is constant
ROW_STRIDE = np.uint64(STRIDE)  # unsigned indices let Numba omit its checks for negative ones


class TwoArmProblem(NamedTuple):
    alpha: Floats
    beta: Floats
    horizon: int
    discount: float
    weights: Floats
    """Entry r is the total weight of r rewards."""
    thresholds: Array
    """Entry `level_starts[n1] + n2 * (n1 + 1) + s1` is for n1 and n2 pulls and s1 successes. Empty if not stored."""
    level_starts: Array

    @classmethod
    def allocate(
        cls, alpha: Floats, beta: Floats, horizon: int, discount: float, *, with_policy: bool
    ) -> TwoArmProblem:
        level_sizes = np.arange(1, horizon + 1) * np.arange(horizon, 0, -1)
        thresholds = np.zeros(level_sizes.sum() if with_policy else 0, np.int16)
        weights = np.append(0, np.cumsum(float(discount) ** np.arange(horizon)))
        level_starts = level_sizes.cumsum() - level_sizes
        return cls(alpha.copy(), beta.copy(), horizon, float(discount), weights, thresholds, level_starts)

    def is_symmetric(self) -> bool:
        return bool(self.alpha[0] == self.alpha[1] and self.beta[0] == self.beta[1])


def solve_two_arms(problem: TwoArmProblem) -> Floats:
    """Fill in any thresholds, and return the expected successes (2,) of pulling each arm first. The horizon is >= 2."""
    horizon = problem.horizon
    is_symmetric = problem.is_symmetric()
    strips = list(pairwise([*range(horizon, 1, -STRIP_DEPTH), 1, 0]))
    row_counts = [min(horizon - level, next_level if is_symmetric else horizon) for next_level, level in strips]
    shapes = [(rows * (rows + 1) // 2, level + 1) for (_, level), rows in zip(strips, row_counts, strict=True)]
    storage = np.empty((2, np.prod(shapes, axis=1).max()))
    values = np.empty((0, 0))
    thread_count = get_cpu_count()
    scratch_arrays = np.empty((thread_count, (STRIP_DEPTH + 1) * (horizon + 1) * STRIDE + VECTOR_WIDTH))
    with ThreadPoolExecutor(thread_count) as pool, create_progress_bar(horizon, " levels") as progress_bar:
        for index, ((next_level, level), row_count, shape) in enumerate(zip(strips, row_counts, shapes, strict=True)):
            next_values = values
            values = storage[index % 2, : np.prod(shape)].reshape(shape)
            # A tile repeats up to STRIP_DEPTH lanes of its neighbor's work, so narrow ones are not worth a thread.
            tile_count = min(
                thread_count * -(-(level + 1) // (thread_count * MAX_TILE_WIDTH)), level // STRIP_DEPTH + 1
            )
            edges = np.linspace(0, level + 1, tile_count + 1).astype(int).tolist()
            solve_tile = partial(_solve_tile, problem, next_values, values, next_level, row_count)
            for tiles in batched(pairwise(edges), thread_count, strict=False):
                list(pool.map(solve_tile, tiles, scratch_arrays))
            progress_bar.update(next_level - level)
    return _compute_initial_action_values(problem, next_values, values)


def _compute_initial_action_values(problem: TwoArmProblem, next_values: Floats, values: Floats) -> Floats:
    """Return the value of each first pull, from the stored levels with 1 and 0 pulls of the first arm."""
    counts = problem.alpha + problem.beta
    rates = problem.alpha / counts
    next_rates = (problem.alpha[:, None] + [0, 1]) / (counts[:, None] + 1)
    after_first_arm = next_values[0]
    excess = np.array([after_first_arm, after_first_arm if problem.is_symmetric() else values[1:3, 0]])
    failure_values, success_values = (excess + problem.weights[-2] * np.maximum(next_rates, rates[::-1, None])).T
    action_values: Floats = rates + problem.discount * (failure_values + rates * (success_values - failure_values))
    return action_values


class _Band(NamedTuple):
    """For s successes of the second arm, the first arm's are from `low + low_slope * s` to `high + high_slope * s`."""

    low: float
    low_slope: float
    high: float
    high_slope: float


@compile_kernel(error_model="numpy")
def _compute_band(problem: TwoArmProblem, pulls: int, row: int) -> _Band:
    """Return the band after `pulls` of the first arm and `row` of the second. It contains that of `row + 1`."""
    alpha = problem.alpha
    first_count = alpha[0] + problem.beta[0] + pulls
    second_count = alpha[1] + problem.beta[1] + row
    remaining = problem.horizon - pulls - row
    # The squared ranges of the increments have the largest sum if the pulls equalize the two counts.
    share = min(max((second_count - first_count + remaining) / 2, 0), remaining)
    variance = share / (first_count * (first_count + share))
    variance += (remaining - share) / (second_count * (second_count + remaining - share))
    width = BAND_WIDTH * np.sqrt(variance) / 2 if pulls + row > 1 else 1.0
    low_slope = first_count / (second_count + 1)
    high_slope = first_count / second_count
    low = alpha[1] * low_slope - width * first_count - alpha[0]
    return _Band(low, low_slope, alpha[1] * high_slope + width * first_count - alpha[0], high_slope)


@compile_kernel(inline="always")
def _find_lanes(band: _Band, successes: int, start: int, lane_count: int) -> tuple[int, int]:
    """Return the lanes that are in the band, of `lane_count` lanes whose first has `start` successes."""
    low = min(max(band.low + band.low_slope * successes - start, 0.0), lane_count)
    high = min(max(band.high + band.high_slope * successes - start + 1, 0.0), lane_count)
    return int(low), int(high)


@compile_kernel()
def _solve_tile(
    problem: TwoArmProblem,
    next_values: Floats,
    values: Floats,
    next_level: int,
    row_count: int,
    tile: tuple[int, int],
    scratch: Floats,
) -> None:
    """Compute the columns `tile` of `values` from `next_values`, for fewer than `row_count` pulls of the second arm."""
    start, stop = tile
    alpha, beta, horizon, discount, weights, thresholds, level_starts = problem
    depth = next_level + 1 - values.shape[1]
    width = stop - start
    aligned_scratch = scratch[-np.int64(scratch.ctypes.data // 8) % VECTOR_WIDTH :]
    buffers = aligned_scratch[: (depth + 1) * (row_count + 1) * STRIDE].reshape(depth + 1, row_count + 1, STRIDE)
    used_lane_count = _round_up(width + depth) + 1
    buffers[:, :, :used_lane_count] = 0
    rates = np.empty((depth + 1, 2, STRIDE))
    for offset in range(1, depth + 1):
        pulls = next_level - offset
        band = _compute_band(problem, row_count, pulls)
        for lane in range(used_lane_count):
            successes = min(start + lane, pulls)
            rates[offset, :, lane] = _compute_rates(alpha[0] + successes, alpha[0] + beta[0] + pulls)
            if pulls + row_count < horizon:  # the first omitted row is symmetric to states that are already solved
                for other in range(*_find_lanes(band, successes, 0, row_count + 1)):
                    buffers[offset, other, lane] = next_values[pulls * (pulls + 1) // 2 + successes, other]

    reward_scale = (alpha / (alpha + beta)).max()
    second_rates = np.empty((row_count, 2))
    for row in range(row_count - 1, -1, -1):
        states = slice(row * (row + 1) // 2, (row + 1) * (row + 2) // 2)
        if next_level + row < horizon:
            band = _compute_band(problem, next_level, row)
            _copy_band(next_values[states], start, buffers[0], 0, band, start, width + depth)
        for successes in range(row + 1):
            second_rates[successes] = _compute_rates(alpha[1] + successes, alpha[1] + beta[1] + row)
        for offset in range(max(next_level + row - horizon + 1, 1), depth + 1):
            pulls = next_level - offset
            remaining = horizon - pulls - row
            lane_count = width + depth - offset  # each level reads one more success
            arguments = (buffers[offset], buffers[offset - 1], rates[offset].reshape(-1), second_rates[: row + 1])
            factors = (discount, discount * weights[remaining - 1])
            if thresholds.size:
                # A tile also owns the success counts that only the strip's higher levels have.
                entry_count = lane_count if stop == values.shape[1] else width
                entries = thresholds[level_starts[pulls] + row * (pulls + 1) + start :][:entry_count]
                _write_thresholds(*arguments, factors, TIE_TOLERANCE * reward_scale * remaining, entries)
            band = _compute_band(problem, pulls, row)
            _back_up_row(*arguments, factors, band, start, lane_count)
        _copy_band(buffers[depth, : row + 1], 0, values[states], start, band, start, width)


@compile_kernel()
def _round_up(lane_count: int) -> int:
    return (lane_count + VECTOR_WIDTH - 1) & -VECTOR_WIDTH


@compile_kernel(error_model="numpy", inline="always")
def _compute_rates(alpha: float, count: float) -> tuple[float, float]:
    """Return the probabilities of one success, and of two in a row."""
    return alpha / count, alpha / count * (alpha + 1) / (count + 1)


@compile_kernel(fastmath=True, forceinline=True)
def _compute_action_values(
    values: Floats,
    next_level: Floats,
    i: Array,
    first_rates: tuple[float, float],
    second_rates: tuple[float, float],
    factors: tuple[float, float],
) -> tuple[Array, Array, Array]:
    """Return each arm's value at the flat index `i`, and that of keeping the leader.

    `factors` are the discount and the total weight of the later rewards. The best rate after a pull is that of keeping
    the leader, or of keeping the pulled arm only if it succeeds.
    """
    first_rate, first_pair = first_rates
    second_rate, second_pair = second_rates
    discount, later_weight = factors
    best_rate = max(first_rate, second_rate)
    first = next_level[i] + first_rate * (next_level[i + np.uint64(1)] - next_level[i])
    first = first_rate + discount * first + later_weight * max(best_rate, first_pair + second_rate * (1 - first_rate))
    second = second_rate + discount * (1 - second_rate) * values[i] + discount * second_rate * values[i + ROW_STRIDE]
    second += later_weight * max(best_rate, second_pair + first_rate * (1 - second_rate))
    return first, second, (1 + later_weight) * best_rate


@compile_kernel(fastmath=True)
def _back_up_row(
    values: Floats,
    next_level: Floats,
    rates: Floats,
    second_rates: Floats,
    factors: tuple[float, float],
    band: _Band,
    start: int,
    lane_count: int,
) -> None:
    """Replace the values after one more pull of the second arm with those before it."""
    values = values.reshape(-1)
    next_level = next_level.reshape(-1)
    for successes in range(len(second_rates)):
        low, high = _find_lanes(band, successes, start, lane_count)
        if low == lane_count:
            break
        row_rates = (second_rates[successes, 0], second_rates[successes, 1])
        low &= -VECTOR_WIDTH
        for step in range(np.uint64(_round_up(high - low))):
            lane = np.uint64(low) + step
            i = np.uint64(successes) * ROW_STRIDE + lane
            lane_rates = (rates[lane], rates[lane + ROW_STRIDE])
            first, second, leader = _compute_action_values(values, next_level, i, lane_rates, row_rates, factors)
            values[i] = max(first, second) - leader


@compile_kernel(fastmath=True)
def _write_thresholds(
    values: Floats,
    next_level: Floats,
    rates: Floats,
    second_rates: Floats,
    factors: tuple[float, float],
    tolerance: float,
    thresholds: Array,
) -> None:
    """Search for each lane's threshold from that of the lane before: it increases with the first arm's successes."""
    values = values.reshape(-1)
    next_level = next_level.reshape(-1)
    threshold = 0
    for lane in range(len(thresholds)):
        lane_rates = (rates[lane], rates[lane + STRIDE])
        while threshold < 2 * len(second_rates):
            i = np.uint64(threshold // 2) * ROW_STRIDE + np.uint64(lane)
            row_rates = (second_rates[threshold // 2, 0], second_rates[threshold // 2, 1])
            first, second, _ = _compute_action_values(values, next_level, i, lane_rates, row_rates, factors)
            if first - second < (tolerance if threshold % 2 else -tolerance):
                break
            threshold += 1
        thresholds[lane] = threshold


@compile_kernel()
def _copy_band(
    source: Floats, source_start: int, target: Floats, target_start: int, band: _Band, start: int, lane_count: int
) -> None:
    """Copy the band's columns of each row of `source`. Numba's slice assignment is slower."""
    for row in range(len(source)):
        low, high = _find_lanes(band, row, start, lane_count)
        for lane in range(np.uint64(low), np.uint64(high)):
            target[row, np.uint64(target_start) + lane] = source[row, np.uint64(source_start) + lane]
