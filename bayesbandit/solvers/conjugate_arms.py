"""Arms whose posterior has closed forms after any number of pulls, on which the regret bounds are computed.

Revealing a nuisance parameter cannot increase the optimal regret. So a NormalInverseGamma arm is replaced by the Normal
arm with its true noise, and a Dirichlet arm by the Beta arm that knows the proportions among its low and high values.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesbandit._utils.typing import Array, Floats
from bayesbandit.posteriors.beta import BetaMeanProcess
from bayesbandit.posteriors.capabilities import has_surrogate
from bayesbandit.posteriors.gamma import GammaMeanProcess
from bayesbandit.posteriors.mean_process import MeanProcess
from bayesbandit.posteriors.normal import NormalMeanProcess
from bayesbandit.posteriors.normal_inverse_gamma import StudentMeanProcess
from bayesbandit.solvers.state_spaces import ArmStateSpace

type ScaleSampler = Callable[[int, np.random.Generator], tuple[Floats, Floats]]


@dataclass(frozen=True, eq=False)
class ConjugateArm(ABC):
    """One arm whose signed mean reward is `origin + sign * unit * x`, where x follows `process`.

    Attributes
    ----------
    process : MeanProcess
        With scalar parameters.
    sign : {1, -1}
    origin, unit : float
        Their typical values, if they are random.
    sample_scales : callable or None
        If `origin` and `unit` depend on a revealed parameter, a function that draws some of each.
    """

    process: MeanProcess
    sign: int
    origin: float
    unit: float
    sample_scales: ScaleSampler | None = None

    def compute_excess(self, means: Floats, pulls: Array, thresholds: Floats) -> Floats:
        """Return `E[max(sign * (true mean - threshold), 0)]` in the states (`means`, `pulls`), in units of x."""
        means, pulls, thresholds = np.broadcast_arrays(means, pulls, thresholds)
        gaps = self.sign * (means - thresholds)
        extents = 9 * np.sqrt(self.process.compute_variance(means, pulls))
        extents += 40 * np.abs(self.process.compute_third_cumulant_ratio(means, pulls))
        low, high = self.process.support
        is_uncertain = (np.abs(gaps) < extents) & (thresholds > low) & (thresholds < high)
        counts = self.process.get_pseudo_count() + pulls[is_uncertain]
        tails, density_terms = self._compute_tail_terms(means[is_uncertain], counts, thresholds[is_uncertain])
        excess: Floats = gaps.clip(0)
        excess[is_uncertain] = (gaps[is_uncertain] * tails + density_terms).clip(0)
        return excess

    @abstractmethod
    def _compute_tail_terms(self, means: Floats, counts: Floats, thresholds: Floats) -> tuple[Floats, Floats]:
        """Return the probability beyond each threshold, and `E[|true mean - mean|]` restricted to that tail."""

    @abstractmethod
    def sample_true_means(self, size: int, rng: np.random.Generator) -> Floats:
        """Draw from the posterior, in units of x."""

    @abstractmethod
    def sample_sums(self, true_means: Floats, batches: Array, rng: np.random.Generator) -> Array:
        """Draw the sum of the rewards of each batch, in units of x. The arguments broadcast."""


class BetaArm(ConjugateArm):
    def _compute_tail_terms(self, means: Floats, counts: Floats, thresholds: Floats) -> tuple[Floats, Floats]:
        alpha = means * counts
        beta = counts - alpha
        tails = (
            special.betainc(beta, alpha, 1 - thresholds) if self.sign > 0 else special.betainc(alpha, beta, thresholds)
        )
        log_terms = alpha * np.log(thresholds) + beta * np.log1p(-thresholds) - special.betaln(alpha, beta)
        return tails, np.exp(log_terms) / counts

    def sample_true_means(self, size: int, rng: np.random.Generator) -> Floats:
        alpha, beta = self.process.get_parameters()
        return rng.beta(alpha, beta, size)

    def sample_sums(self, true_means: Floats, batches: Array, rng: np.random.Generator) -> Array:
        return rng.binomial(batches, true_means)


class GammaArm(ConjugateArm):
    def _compute_tail_terms(self, means: Floats, counts: Floats, thresholds: Floats) -> tuple[Floats, Floats]:
        shapes = means * counts
        totals = thresholds * counts
        tails = special.gammaincc(shapes, totals) if self.sign > 0 else special.gammainc(shapes, totals)
        return tails, np.exp(shapes * np.log(totals) - totals - special.gammaln(shapes)) / counts

    def sample_true_means(self, size: int, rng: np.random.Generator) -> Floats:
        shape, rate = self.process.get_parameters()
        return rng.gamma(shape, 1 / rate, size)

    def sample_sums(self, true_means: Floats, batches: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(batches * true_means)


class NormalArm(ConjugateArm):
    def _compute_tail_terms(self, means: Floats, counts: Floats, thresholds: Floats) -> tuple[Floats, Floats]:
        scores = self.sign * (means - thresholds) * np.sqrt(counts)
        return special.ndtr(scores), np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi * counts)

    def sample_true_means(self, size: int, rng: np.random.Generator) -> Floats:
        return rng.normal(0, self.process.get_pseudo_count() ** -0.5, size)

    def sample_sums(self, true_means: Floats, batches: Array, rng: np.random.Generator) -> Array:
        return rng.normal(batches * true_means, np.sqrt(batches))


MAX_TOTAL_COUNT = 1e11  # beyond it, the log densities above lose their precision


def build_conjugate_arm(arm: ArmStateSpace, horizon: int) -> ConjugateArm | None:
    """Return the closed form of a state space of one arm, or None if it has none that is exact."""
    if has_surrogate(arm.posterior):
        return None
    if (outcomes := arm.get_dirichlet_outcomes()) is not None:
        concentration = outcomes.pseudo_counts[0]
        return (
            _merge_values(concentration, arm.sign * outcomes.values) if concentration.sum() < MAX_TOTAL_COUNT else None
        )
    process, origin, unit = _get_scalar_process(arm)
    if type(process) is NormalMeanProcess:
        return NormalArm(process, arm.sign, origin, unit)
    if type(process) is GammaMeanProcess and process.get_initial_mean() * (process.rate + horizon) < MAX_TOTAL_COUNT:
        return GammaArm(process, arm.sign, origin, unit)
    if type(process) is StudentMeanProcess:
        degrees = process.degrees

        def sample_noise(size: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
            return np.full(size, origin), unit * np.sqrt(degrees / rng.chisquare(degrees, size))

        return NormalArm(NormalMeanProcess(process.count), arm.sign, origin, unit, sample_noise)
    return None


def build_surrogate_arm(arm: ArmStateSpace) -> ConjugateArm:
    """Return the closed form of the surrogate of a fit of one arm. A penalty may rest on it, but not a bound."""
    process, origin, unit = _get_scalar_process(arm)
    arm_types = {BetaMeanProcess: BetaArm, GammaMeanProcess: GammaArm, NormalMeanProcess: NormalArm}
    arm_type = next(each for process_type, each in arm_types.items() if isinstance(process, process_type))
    return arm_type(process, arm.sign, origin, unit)  # type: ignore[abstract]


def _get_scalar_process(arm: ArmStateSpace) -> tuple[MeanProcess, float, float]:
    """Return the mean process of a space of one arm, its signed origin and its unit."""
    process, origin, unit = arm.mean_process
    return process[0], arm.sign * np.asarray(origin).item(), np.asarray(unit).item()


def _merge_values(concentration: Floats, payoffs: Floats) -> BetaArm:
    """Split the values into low and high ones where that explains the most variance, if the arm is a good one."""
    order = payoffs.argsort()
    concentration = concentration[order]
    payoffs = payoffs[order]
    # Regret is incurred near the best arm's mean, so the proportions are tilted by about one posterior sd.
    deviations = payoffs - np.average(payoffs, weights=concentration)
    scale = np.sqrt(np.average(deviations**2, weights=concentration) * (concentration.sum() + 1))
    tilted = concentration * np.exp((deviations / (scale or 1)).clip(-2, 2))
    deviation_sums = (tilted * (payoffs - np.average(payoffs, weights=tilted))).cumsum()[:-1]
    split = int((deviation_sums**2 / (tilted.cumsum()[:-1] * tilted[::-1].cumsum()[-2::-1])).argmax())
    groups = (slice(split + 1), slice(split + 1, None))
    low, high = (float(np.average(payoffs[group], weights=concentration[group])) for group in groups)

    def sample_group_means(size: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        lows, highs = (rng.dirichlet(concentration[group], size) @ payoffs[group] for group in groups)
        return lows, highs - lows

    process = BetaMeanProcess(*(concentration[group].sum() for group in groups[::-1]))
    return BetaArm(process, 1, low, high - low, sample_group_means if len(payoffs) > 2 else None)
