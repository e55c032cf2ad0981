"""Convergence diagnostics of MCMC chains, as Vehtari et al. (2021) define them.

ArviZ computes the same values, one quantity at a time: importing and running it takes longer than a small fit.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft, special

from bayesbandit._utils.concurrency import map_parallel
from bayesbandit._utils.typing import Array, Floats
from bayesbandit.numerics.backend import split_into_blocks

MAX_R_HAT = 1.01
MIN_ESS = 400
MAX_DIVERGENCE_RATE = 0.001
TAIL_PROBABILITY = 0.05
QUANTITIES_PER_BLOCK = 10


class Diagnostics(NamedTuple):
    """The worst values over all parameters and means."""

    r_hat: float
    """Rank-normalized, folded and split."""
    ess: float
    """The smaller of the bulk and the tail effective sample size."""
    divergences: int
    draws: int

    @classmethod
    def from_draws(cls, draws: Floats, divergence_count: int) -> Diagnostics:
        """Compute the diagnostics of `draws`, of shape (chain_count, draw_count, quantity_count)."""
        chain_count, draw_count, _ = draws.shape
        series = np.moveaxis(draws, -1, 0)[np.ptp(draws, axis=(0, 1)) != 0]
        if not len(series):
            return cls(1.0, 0.0, divergence_count, chain_count * draw_count)
        half = draw_count // 2
        halves = np.concatenate([series[..., :half], series[..., -half:]], axis=1)
        size = halves[0].size
        normal_scores = special.ndtri((np.arange(2 * size - 1) / 2 + 5 / 8) / (size + 1 / 4)).astype(np.float32)
        blocks = split_into_blocks(len(halves), QUANTITIES_PER_BLOCK)
        r_hats, sizes = zip(*map_parallel(lambda block: _diagnose(halves[block], normal_scores), blocks), strict=True)
        return cls(max(r_hats), min(sizes), divergence_count, chain_count * draw_count)

    @property
    def has_excess_divergences(self) -> bool:
        return self.divergences > MAX_DIVERGENCE_RATE * self.draws

    def list_failed_checks(self) -> list[str]:
        """Describe each limit that the chains violate."""
        failures = []
        if self.r_hat > MAX_R_HAT:
            failures.append(f"R-hat is {self.r_hat:.3f} (limit {MAX_R_HAT})")
        if self.ess < MIN_ESS:
            failures.append(f"the effective sample size is {self.ess:,.0f} (at least {MIN_ESS})")
        if self.has_excess_divergences:
            rate = self.divergences / self.draws
            failures.append(f"{rate:.2%} of the transitions diverged (limit {MAX_DIVERGENCE_RATE:.1%})")
        return failures

    def __str__(self) -> str:
        noun = "divergence" if self.divergences == 1 else "divergences"
        return (
            f"{self.draws:,} draws, R-hat {self.r_hat:.3f}, effective sample size {self.ess:,.0f}, "
            f"{self.divergences:,} {noun}"
        )


def _diagnose(chains: Floats, normal_scores: Array) -> tuple[float, float]:
    """Return the largest R-hat and the smallest ESS of split chains, of shape (quantities, chains, draws)."""
    flat = chains.reshape(len(chains), -1)
    doubled_ranks, ordered = _compute_doubled_ranks(flat)
    size = flat.shape[1]
    median = (ordered[:, (size - 1) // 2, None] + ordered[:, size // 2, None]) / 2
    bulk = normal_scores[doubled_ranks].reshape(chains.shape)
    folded = normal_scores[_compute_doubled_ranks(np.abs(flat - median))[0]].reshape(chains.shape)
    tail_ranks = [int(level * (size - 1)) for level in (TAIL_PROBABILITY, 1 - TAIL_PROBABILITY)]
    tails = [(chains <= ordered[:, rank, None, None]).astype(np.float32) for rank in tail_ranks]
    with np.errstate(divide="ignore", invalid="ignore"):  # a stuck chain has no variance
        r_hat = np.nan_to_num(np.fmax(_compute_r_hat(bulk), _compute_r_hat(folded)), nan=np.inf, posinf=np.inf)
        ess = np.fmin.reduce([_compute_ess(series) for series in (bulk, *tails)])
    return float(r_hat.max()), float(np.nan_to_num(ess).min())


def _compute_doubled_ranks(values: Floats) -> tuple[Array, Floats]:
    """Return twice the zero-based average ranks along axis 1, and the sorted values."""
    doubled_ranks = np.empty(values.shape, np.intp)
    ordered = np.empty_like(values)
    for index, row in enumerate(values):
        order = row.argsort()
        ordered[index] = row[order]
        edges = np.flatnonzero(np.concatenate([[True], ordered[index, 1:] != ordered[index, :-1], [True]]))
        doubled_ranks[index, order] = np.repeat(edges[:-1] + edges[1:] - 1, np.diff(edges))
    return doubled_ranks, ordered


def _compute_r_hat(chains: Array) -> Array:
    draw_count = chains.shape[2]
    within = chains.var(axis=2, ddof=1).mean(axis=1)
    between = chains.mean(axis=2).var(axis=1, ddof=1)
    return np.sqrt((draw_count - 1) / draw_count + between / within)


def _compute_ess(chains: Array) -> Array:
    """Sum the autocorrelations by Geyer's initial monotone sequence."""
    _, chain_count, draw_count = chains.shape
    chain_means = chains.mean(axis=2, keepdims=True)
    length = fft.next_fast_len(2 * draw_count, real=True)
    spectrum = fft.rfft(chains - chain_means, length)
    autocovariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), length)[:, :draw_count] / draw_count
    within = autocovariance[:, :1] * draw_count / (draw_count - 1)
    autocorrelation = 1 - (within - autocovariance) / (autocovariance[:, :1] + chain_means.var(axis=1, ddof=1))
    autocorrelation[:, 0] = 1
    even = autocorrelation[:, 0 : draw_count - 1 : 2]
    pair_sums = np.minimum.accumulate(even + autocorrelation[:, 1::2], axis=1)
    pair_count = (pair_sums > 0).sum(axis=1).clip(max=even.shape[1] - 1)
    next_even = even[np.arange(len(even)), pair_count].clip(0)
    autocorrelation_time = 2 * pair_sums.clip(0).sum(axis=1) - 1 + next_even
    total = chain_count * draw_count
    return total / np.maximum(autocorrelation_time, 1 / np.log10(total))
