"""The expected posterior mean of the leader after a balanced test."""

import numpy as np

from bayesbandit._utils.jit import compile_kernel
from bayesbandit._utils.typing import Array, Floats

NEGLIGIBLE_PROBABILITY = 1e-14


@compile_kernel(error_model="numpy")
def compute_expected_maximum(points: Floats, masses: Floats, starts: Array, multiplicities: Array) -> float:
    """Return the expected maximum of independent discrete variables, by merging their points in decreasing order.

    Parameters
    ----------
    points, masses : ndarray of shape (n,)
        Variable k has the increasing `points[starts[k]:starts[k + 1]]`, with probabilities proportional to `masses`.
    starts : integer ndarray of shape (K + 1,)
    multiplicities : integer ndarray of shape (K,)
        The number of independent copies of each variable.
    """
    hazards = np.empty(len(points))  # the fraction of a variable's CDF at a point that is the point's own mass
    for variable, multiplicity in enumerate(multiplicities):
        total = 0.0
        for index in range(starts[variable], starts[variable + 1]):
            total += masses[index]
            hazard = masses[index] / total if total else 1.0
            hazards[index] = hazard if multiplicity == 1 else -np.expm1(multiplicity * np.log1p(-hazard))
    heap = starts[1:] - 1  # a max-heap of each variable's highest remaining point
    heap = heap[np.argsort(-points[heap])]
    expectation = 0.0
    cdf = 1.0
    while cdf > NEGLIGIBLE_PROBABILITY:  # it is 0 once a variable's lowest point is passed
        index = heap[0]
        expectation += cdf * hazards[index] * points[index]
        cdf *= 1 - hazards[index]
        parent = 0
        while 2 * parent + 1 < len(heap):
            child = 2 * parent + 1
            if child + 1 < len(heap) and points[heap[child + 1]] > points[heap[child]]:
                child += 1
            if points[heap[child]] <= points[index - 1]:
                break
            heap[parent] = heap[child]
            parent = child
        heap[parent] = index - 1
    return expectation


@compile_kernel(error_model="numpy")
def compute_expected_beta_maximum(alpha: Floats, beta: Floats, multiplicities: Array, size: int) -> float:
    """Return the expected highest posterior mean of Beta arms (K,) after `size` pulls of each, minus today's."""
    rates = alpha / (alpha + beta)
    leader_rate = rates.max()
    starts = np.zeros(len(alpha) + 1, np.int64)
    masses = np.empty(size + 1)
    all_points, all_masses = np.empty((2, 2 * size + 2))
    for arm in range(len(alpha)):
        a = alpha[arm]
        b = beta[arm]
        low = high = min(int(size * rates[arm] + 0.5), size)
        masses[low] = 1.0
        while high < size and masses[high] > NEGLIGIBLE_PROBABILITY:
            masses[high + 1] = masses[high] * ((size - high) * (a + high) / ((high + 1) * (b + (size - high - 1))))
            high += 1
        while low > 0 and masses[low] > NEGLIGIBLE_PROBABILITY:
            masses[low - 1] = masses[low] * (low * (b + (size - low)) / ((size - low + 1) * (a + (low - 1))))
            low -= 1
        starts[arm + 1] = starts[arm] + high + 1 - low
        if starts[arm + 1] > len(all_points):
            all_points = np.concatenate((all_points, all_points))
            all_masses = np.concatenate((all_masses, all_masses))
        for successes in range(low, high + 1):
            increment = (successes - size * rates[arm]) / (a + b + size)
            all_points[starts[arm] + successes - low] = (rates[arm] - leader_rate) + increment
            all_masses[starts[arm] + successes - low] = masses[successes]
    return compute_expected_maximum(all_points[: starts[-1]], all_masses, starts, multiplicities)
