"""The Beta-Bernoulli family."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, expit

from bayesbandit._utils.typing import Array, Floats
from bayesbandit._utils.validation import validate_counts, validate_elements, validate_positive
from bayesbandit.errors import InputError
from bayesbandit.numerics.backend import get_array_namespace, get_special_functions, sqrt
from bayesbandit.numerics.quadrature import LinkDensities
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.special import (
    compute_log_gamma_ratio,
    has_large_shape,
    logit_beta_log_density,
    logit_beta_log_density_large,
)
from bayesbandit.posteriors.arms import ArmsSpec
from bayesbandit.posteriors.conjugate import DirichletCategoricalPosterior, ScalarConjugatePosterior
from bayesbandit.posteriors.instances import BernoulliInstance
from bayesbandit.posteriors.mean_process import (
    GRID_POINTS,
    MeanProcess,
    ScaledMeanProcess,
    TransitionQuadrature,
    build_count_quadrature,
    get_parameter_range,
    select_count_nodes,
)
from bayesbandit.posteriors.observations import SufficientStatistics, broadcast_observations, expand_binomial_counts


class Beta(ScalarConjugatePosterior, DirichletCategoricalPosterior):
    """Bernoulli rewards whose rates have independent Beta(alpha, beta) distributions. The link is the log-odds.

    Parameters
    ----------
    alpha, beta : float or array-like of shape (K,)
        Positive pseudo-counts of successes and of failures.
    arms : int or iterable of str, optional
        Number or names of the arms. By default, the number follows from the parameters.
    """

    parameters = ("alpha", "beta")
    count_parameters = parameters
    values = np.array([0.0, 1.0])
    alpha: Array
    beta: Array

    def __init__(self, alpha: ArrayLike, beta: ArrayLike, arms: ArmsSpec = None) -> None:
        super().__init__(arms, alpha=validate_positive("alpha", alpha), beta=validate_positive("beta", beta))

    def update(
        self, arm: ArrayLike, reward: ArrayLike, trials: ArrayLike | None = None, *, repeats: ArrayLike = 1
    ) -> Self:
        """Return the posterior after 0/1 rewards, or after binomial counts.

        Parameters
        ----------
        arm : int, str or array-like of shape (n,)
            Index or name of each observation's arm.
        reward : float or array-like of shape (n,)
            0 or 1; with `trials`, the number of successes.
        trials : int or array-like of shape (n,), optional
        repeats : int or array-like of shape (n,), default 1
            Number of times each observation occurred.
        """
        if trials is None:
            return super().update(arm, reward, repeats=repeats)
        arm, successes, trials, repeats = broadcast_observations(
            self.arms,
            arm,
            successes=validate_counts("successes", reward),
            trials=validate_counts("trials", trials),
            repeats=validate_counts("repeats", repeats),
        )
        if (successes > trials).any():
            row = (successes > trials).argmax()
            raise InputError(f"{successes[row]:,.0f} successes in {trials[row]:,.0f} trials. Are the two swapped?")
        return self.update_batch(*expand_binomial_counts(arm, successes, trials, repeats))

    def validate_rewards(self, rewards: Floats) -> None:
        valid = (rewards == 0) | (rewards == 1)
        validate_elements(
            valid, "A Beta arm's reward", rewards, "0 or 1 (`update` takes a count of successes with trials=)"
        )

    def update_parameters(self, statistics: SufficientStatistics) -> dict[str, Array]:
        return {"alpha": self.alpha + statistics.total, "beta": self.beta + (statistics.count - statistics.total)}

    def count_outcomes(self) -> Array:
        return get_array_namespace(self.alpha).asarray([self.beta, self.alpha]).swapaxes(0, 1)

    def _add_counts(self, counts: Array) -> Self:
        statistics = SufficientStatistics(counts.sum(axis=1), counts[:, 1], mean=None, squared_deviations=None)
        return self.replace(**self.compute_updated_fields(statistics))

    def discount_evidence(self, prior: Self, decay_factor: Array) -> Self:
        return self.interpolate_to_prior(prior, decay_factor, "alpha", "beta")

    def mean(self) -> Array:
        return self.alpha / (self.alpha + self.beta)

    def std(self) -> Array:
        count = self.alpha + self.beta
        return sqrt(self.alpha / count * self.beta / count / (count + 1))

    def compute_cdf(self, x: Floats) -> Floats:
        return np.asarray(betainc(self.alpha, self.beta, x.clip(0, 1)))

    def sample_link(self, random: Random) -> Array:
        return random.beta_log_odds(self.alpha, self.beta)

    def compute_link_quantile(self, tail: Array, *, upper: bool) -> Array:
        isf = get_special_functions(self.alpha).logit_beta_isf
        return isf(self.alpha, self.beta, tail) if upper else -isf(self.beta, self.alpha, tail)

    def apply_inverse_link(self, link_value: Array) -> Array:
        return get_special_functions(link_value).expit(link_value)

    def compute_link_densities(self) -> LinkDensities:
        xp = get_array_namespace(self.alpha)
        width = xp.minimum(sqrt(1 / self.alpha + 1 / self.beta), 1)
        mode = xp.log(self.alpha / self.beta)
        log_density = logit_beta_log_density_large if has_large_shape(self.alpha) else logit_beta_log_density
        return LinkDensities(mode, width, log_density, (self.alpha, self.beta), lambda y: expit(y) * expit(-y))

    def recenter_prior(self, total: float, count: float) -> Self:
        rate = (total + 0.5) / (count + 1)
        strength = np.maximum(self.alpha + self.beta, 1 / min(rate, 1 - rate))  # at least one of the rarer outcome
        return self.replace(alpha=strength * rate, beta=strength * (1 - rate))

    def sample_instances(self, run_count: int, random: Random) -> BernoulliInstance:
        return BernoulliInstance(self.apply_inverse_link(self.broadcast_batch(run_count).sample_link(random)))

    def get_mean_process(self) -> ScaledMeanProcess:
        return ScaledMeanProcess(BetaMeanProcess(self.alpha, self.beta))

    def fits_float32(self, horizon: int, magnitude: float) -> bool:
        return bool(
            min(self.alpha.min(), self.beta.min()) >= 0.05 and (self.alpha + self.beta).max() + horizon <= 2**21
        )


@dataclass(frozen=True, eq=False)
class BetaMeanProcess(MeanProcess):
    """The posterior mean of a Beta-Bernoulli arm."""

    alpha: Array
    beta: Array

    support = (0.0, 1.0)

    def get_initial_mean(self) -> Array:
        return self.alpha / (self.alpha + self.beta)

    def get_pseudo_count(self) -> Array:
        return self.alpha + self.beta

    def compute_variance(self, x: Array, pulls: int) -> Array:
        return x * (1 - x) / (self.get_pseudo_count() + pulls + 1)

    def compute_third_cumulant_ratio(self, x: Array, pulls: int) -> Array:
        return (1 - 2 * x) / (self.get_pseudo_count() + pulls + 2)

    def apply_link(self, x: Array) -> Array:
        return get_array_namespace(x).log(x / (1 - x))

    def apply_inverse_link(self, link_value: Array) -> Array:
        return get_special_functions(link_value).expit(link_value)

    def get_link_width(self) -> Array:
        return sqrt(1 / self.alpha + 1 / self.beta)

    def get_parameter_ranges(self, horizon: int) -> tuple[tuple[float, float], ...]:
        return get_parameter_range(self.alpha, horizon), get_parameter_range(self.beta, horizon)

    def discretize_transition(self, x: Array, pulls: int, batch: int, nodes: int) -> TransitionQuadrature:
        """Discretize the beta-binomial count of the rarer outcome in the batch."""
        count = self.get_pseudo_count() + pulls
        variance = self.compute_step_variance(x, pulls, batch)
        rate = np.minimum(x, 1 - x)
        outcomes = select_count_nodes(batch * rate, np.sqrt(variance) * (count + batch), count / batch, nodes, batch)
        # Each term is relative to its value at the first or the last node.
        first = outcomes[:1]
        last = outcomes[-1:]
        log_mass = compute_log_gamma_ratio(count * rate + first, outcomes - first)
        log_mass -= compute_log_gamma_ratio(1 + first, outcomes - first)
        log_mass += compute_log_gamma_ratio(count * (1 - rate) + (batch - last), last - outcomes)
        log_mass -= compute_log_gamma_ratio(1 + (batch - last), last - outcomes)
        return build_count_quadrature(np.where(x > 0.5, -outcomes, outcomes), log_mass, variance)

    def approximate_transition(self, x: Array, pulls: int, batch: int, nodes: int) -> TransitionQuadrature:
        return self.match_three_moments(x, pulls, batch)

    def build_grid(self, pulls: int) -> tuple[Floats, Floats]:
        """Return every reachable mean or, if there are more than `GRID_POINTS`, a grid over the likely range."""
        likely_means, scale_factors = super().build_grid(pulls)
        low, high = (self.alpha.item() + np.array([0, pulls])) / (self.get_pseudo_count().item() + pulls)
        if pulls < GRID_POINTS:
            return np.linspace(low, high, pulls + 1), scale_factors
        return np.linspace(max(low, likely_means[0]), min(high, likely_means[-1]), GRID_POINTS), scale_factors


@dataclass(frozen=True, eq=False)
class MomentMatchedBetaProcess(BetaMeanProcess):
    """The mean process of a Beta arm that is a surrogate for another family."""

    def get_parameter_ranges(self, horizon: int) -> tuple[tuple[float, float], ...]:
        # The moments are matched again in each state, so either parameter may also decrease.
        low = min(self.alpha.min(), self.beta.min()) / 8
        high = self.get_pseudo_count().max() + horizon
        return (float(low), float(high)), (float(low), float(high))
