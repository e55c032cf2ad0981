"""Sampled true means and posterior paths of one arm, for the information relaxation.

All values are of `sign * x`, where x follows the process of the sampler's `arm`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from bayesbandit._utils.typing import Array, Floats
from bayesbandit.posteriors.capabilities import has_surrogate
from bayesbandit.posteriors.discrete_model import DiscreteModel
from bayesbandit.solvers.conjugate_arms import ConjugateArm, build_conjugate_arm, build_surrogate_arm
from bayesbandit.solvers.state_spaces import ArmStateSpace


class ArmPaths(NamedTuple):
    """The posteriors of S paths at J stages."""

    means: Floats
    """Shape (S, J)."""
    excess: Floats
    """Shape (S, J): the expected excess of the true mean over the path's threshold."""
    nodes: Floats
    """Shape (2, S, J - 1): typical increments of each sign."""
    step_variances: Floats
    """Shape (S, J - 1): unbiased estimates of the variance of each increment, given the stage before it."""


@dataclass(frozen=True, eq=False)
class ArmSampler(ABC):
    """A source of paths whose means and expected excess are exact martingales.

    Attributes
    ----------
    arm : ConjugateArm
        The closed form from which the penalty is derived.
    relative_cost : int
        The factor by which the number of paths is reduced.
    """

    arm: ConjugateArm
    relative_cost: ClassVar[int] = 1

    @abstractmethod
    def sample_true_means(self, size: int, rng: np.random.Generator) -> tuple[Floats, Array]:
        """Draw true means (size,), and the parameter (size,) that `sample_paths` needs for each."""

    @abstractmethod
    def sample_paths(self, parameters: Array, thresholds: Floats, pulls: Array, rng: np.random.Generator) -> ArmPaths:
        """Draw the posteriors after `pulls` (J,), for true `parameters` and `thresholds` of shape (S,)."""

    def _build_nodes(self, means: Floats, pulls: Array) -> Floats:
        states = (self.arm.sign * means[:, :-1]).clip(*np.add(self.arm.process.support, [1e-14, -1e-14]))
        increments = self.arm.process.match_three_moments(states, pulls[:-1], np.diff(pulls)).increments
        return np.asarray(self.arm.sign * increments)


def build_arm_sampler(space: ArmStateSpace, horizon: int) -> ArmSampler | None:
    """Return the sampler of a space of one arm, or None if it is neither a fit nor of a built-in family."""
    if has_surrogate(space.posterior):
        arm = build_surrogate_arm(space)
        model = space.posterior.discretize_model()
        return DiscreteSampler(arm, model._replace(means=(space.sign * model.means - arm.origin) / arm.unit))
    conjugate_arm = build_conjugate_arm(space, horizon)
    return None if conjugate_arm is None else ConjugateSampler(conjugate_arm)


class ConjugateSampler(ArmSampler):
    def sample_true_means(self, size: int, rng: np.random.Generator) -> tuple[Floats, Array]:
        true_means = self.arm.sample_true_means(size, rng)
        return self.arm.sign * true_means, true_means

    def sample_paths(self, parameters: Array, thresholds: Floats, pulls: Array, rng: np.random.Generator) -> ArmPaths:
        process = self.arm.process
        sign = self.arm.sign
        sums = self.arm.sample_sums(parameters[:, None], np.diff(pulls, prepend=0), rng).cumsum(axis=1)
        count = process.get_pseudo_count()
        means = (count * process.get_initial_mean() + sums) / (count + pulls)
        excess = self.arm.compute_excess(means, pulls, sign * thresholds[:, None])
        nodes = self._build_nodes(sign * means, pulls)
        return ArmPaths(sign * means, excess, nodes, -nodes[0] * nodes[1])


@dataclass(frozen=True, eq=False)
class DiscreteSampler(ArmSampler):
    """Paths of a fit's discrete `model`. Its surrogate `arm` affects only how tight the bound is."""

    model: DiscreteModel
    relative_cost = 6

    def sample_true_means(self, size: int, rng: np.random.Generator) -> tuple[Floats, Array]:
        atoms = rng.choice(len(self.model.masses), size, p=self.model.masses)
        return self.model.means[atoms], atoms

    def sample_paths(self, parameters: Array, thresholds: Floats, pulls: Array, rng: np.random.Generator) -> ArmPaths:
        means, variances, excess = self.model.simulate_moments(parameters, np.diff(pulls, prepend=0), thresholds, rng)
        step_variances = -np.diff(variances)  # unbiased by the law of total variance
        return ArmPaths(means, excess, self._build_nodes(means, pulls), step_variances)
