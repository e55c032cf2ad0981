"""The inner problem of the information relaxation: allocate the horizon among arms whose costs are known."""

import numpy as np

from bayesbandit._utils.jit import compile_kernel
from bayesbandit._utils.typing import Array, Floats


@compile_kernel(fastmath={"nnan", "nsz", "contract"})
def solve_allocations(intercepts: Floats, slopes: Floats, stage_pulls: Array, max_blocks: int) -> tuple[Floats, Array]:
    """Minimize the arms' total cost over pull counts that sum to the horizon, `stage_pulls[-1]`.

    Beyond `max_blocks` pulls, counts are grouped into blocks and the constraint holds only to within one block for
    each arm, so the result is a lower bound on the minimum.

    Parameters
    ----------
    intercepts, slopes : ndarray of shape (S, K, J)
        In each of S samples, n pulls of an arm cost `intercepts[j] + slopes[j] * n`, where j is the first stage with
        `n <= stage_pulls[j]`.
    stage_pulls : integer ndarray of shape (J,)
    max_blocks : int

    Returns
    -------
    totals : ndarray of shape (S,)
    pull_counts : integer ndarray of shape (S, K)
    """
    sample_count, arm_count, _ = intercepts.shape
    horizon = stage_pulls[-1]
    width = horizon // max_blocks + 1
    last_block = horizon // width
    first_block = max(-((arm_count * (width - 1) - horizon) // width), 0)  # the lowest feasible sum of block indices
    costs = np.empty((arm_count, last_block + 1))
    block_pulls = np.empty((arm_count, last_block + 1), np.int64)
    partial_minima = np.empty((arm_count + 1, last_block + 1))
    totals = np.empty(sample_count)
    pull_counts = np.empty((sample_count, arm_count), np.int64)
    for sample in range(sample_count):
        # Subtracting a multiplier changes no feasible total, and this one makes the slack of the blocks nearly free.
        main_arm = (intercepts[sample, :, -1] + slopes[sample, :, -1] * horizon).argmin()
        multiplier = slopes[sample, main_arm, -1]
        for arm in range(arm_count):
            arm_slopes = slopes[sample, arm] - multiplier
            _minimize_in_blocks(intercepts[sample, arm], arm_slopes, stage_pulls, width, costs[arm], block_pulls[arm])

        # A block whose cost exceeds its arm's minimum by more than a feasible allocation's excess is never optimal.
        best_blocks = np.array([row.argmin() for row in costs])
        remainder = last_block - (best_blocks.sum() - best_blocks[main_arm])
        max_excess = 1e300
        if remainder >= 0:
            max_excess = costs[main_arm, remainder] - costs[main_arm, best_blocks[main_arm]]
            max_excess += 1e-9 * (max_excess + abs(costs[main_arm, remainder])) + 1e-12 * np.abs(costs[:, 0]).sum()
        order = np.roll(np.arange(arm_count), -1 - main_arm)  # the main arm is last, when few totals are needed
        partial_minima[:] = 1e300
        partial_minima[0, 0] = 0
        size = 1
        unconstrained_minimum = 0.0
        for rank in range(arm_count):
            arm_costs = costs[order[rank]]
            previous = partial_minima[rank]
            minimum = arm_costs[best_blocks[order[rank]]]
            for block in range(last_block + 1):
                cost = arm_costs[block]
                if cost - minimum <= max_excess:
                    start = max(first_block - block, 0) if rank == arm_count - 1 else 0
                    source = previous[start : min(size, last_block + 1 - block)]
                    target = partial_minima[rank + 1, block + start :]
                    for other in range(len(source)):
                        target[other] = min(target[other], source[other] + cost)
            unconstrained_minimum += minimum
            size = last_block + 1
            while size > 1 and partial_minima[rank + 1, size - 1] - unconstrained_minimum > max_excess:
                size -= 1

        remaining_blocks = first_block + partial_minima[arm_count, first_block:].argmin()
        totals[sample] = partial_minima[arm_count, remaining_blocks] + multiplier * horizon
        for rank in range(arm_count - 1, -1, -1):
            sums = costs[order[rank], : remaining_blocks + 1] + partial_minima[rank, remaining_blocks::-1]
            pull_counts[sample, order[rank]] = block_pulls[order[rank], sums.argmin()]
            remaining_blocks -= sums.argmin()
    return totals, pull_counts


@compile_kernel()
def _minimize_in_blocks(
    intercepts: Floats, slopes: Floats, stage_pulls: Array, width: int, costs: Floats, block_pulls: Array
) -> None:
    """Write the minimum of a piecewise linear cost over each block of `width` pull counts, and its argument."""
    costs[:] = 1e300
    first = 0
    for stage in range(len(stage_pulls)):
        last = stage_pulls[stage]
        for block in range(first // width, last // width + 1):
            pulls = max(block * width, first) if slopes[stage] > 0 else min((block + 1) * width - 1, last)
            cost = intercepts[stage] + slopes[stage] * pulls
            if cost < costs[block]:
                costs[block] = cost
                block_pulls[block] = pulls
        first = last + 1


@compile_kernel(fastmath={"contract"}, error_model="numpy")
def compute_martingale_penalties(
    table_gaps: Floats, table_costs: Floats, table_indices: Array, gaps: Floats, nodes: Floats, variances: Floats
) -> Floats:
    """Return the martingale part (W, S, J) of each stage's change in the tabulated cost.

    The next cost is replaced by its quadratic interpolant at the increments 0 and `nodes`. That has a known
    expectation, so the result has mean 0 whatever the error of the tables.

    Parameters
    ----------
    table_gaps, table_costs : ndarray
        The `gaps` and `costs` of a `CostTables`.
    table_indices : integer ndarray of shape (S,)
        Each sample's pair of rivals in the tables.
    gaps : ndarray of shape (S, J)
    nodes : ndarray of shape (2, S, J - 1)
        Two increments of opposite signs.
    variances : ndarray of shape (S, J - 1)
        Unbiased estimates of the variance of each increment.
    """
    weight_count = table_costs.shape[1]
    penalties = np.zeros((weight_count, *gaps.shape))
    values = np.empty((3, weight_count))
    for sample in range(len(gaps)):
        table = table_indices[sample]
        cell = 0
        for stage in range(1, gaps.shape[1]):
            grid = table_gaps[stage, table]
            offsets = (0.0, nodes[0, sample, stage - 1], nodes[1, sample, stage - 1])
            for point in range(3):
                target = gaps[sample, stage - 1] + offsets[point]
                while cell < len(grid) - 2 and target > grid[cell + 1]:
                    cell += 1
                while cell > 0 and target < grid[cell]:
                    cell -= 1
                fraction = min(max((target - grid[cell]) / (grid[cell + 1] - grid[cell] + 1e-300), -3), 4)
                for weight in range(weight_count):
                    row = table_costs[stage, weight, table]
                    values[point, weight] = max(row[cell] + fraction * (row[cell + 1] - row[cell]), 0)
            if offsets[1] * offsets[2] < 0:
                increment = gaps[sample, stage] - gaps[sample, stage - 1]
                for weight in range(weight_count):
                    first_slope = (values[1, weight] - values[0, weight]) / offsets[1]
                    second_slope = (values[2, weight] - values[0, weight]) / offsets[2]
                    curvature = (first_slope - second_slope) / (offsets[1] - offsets[2])
                    linear_term = (first_slope - curvature * offsets[1]) * increment
                    penalties[weight, sample, stage] = linear_term + curvature * (
                        increment**2 - variances[sample, stage - 1]
                    )
    return penalties
