"""Optional capabilities of a reward model.

Each is a structural protocol: a class has the capability if it defines the members. Callers use the function that
follows the protocol, which supplies the default or raises InputError for a model without the capability.
"""

from typing import Any, Protocol, Self, TypeIs, cast, runtime_checkable

from bayesbandit._utils.typing import Array, Floats
from bayesbandit.errors import InputError
from bayesbandit.numerics.pytree import broadcast_runs
from bayesbandit.numerics.random import Random
from bayesbandit.posteriors.base import Posterior, RewardModel, make_unused_context_error, requires_context
from bayesbandit.posteriors.discrete_model import DiscreteModel, MeanPaths, StagedMeanPaths
from bayesbandit.posteriors.mean_process import ScaledMeanProcess


@runtime_checkable
class SupportsMeanProcess(Protocol):
    """Required by the solvers and by `KnowledgeGradient`."""

    def get_mean_process(self) -> ScaledMeanProcess:
        """Return the process that each arm's posterior mean follows as the arm is pulled. JAX-traceable."""


def get_mean_process(posterior: Posterior) -> ScaledMeanProcess:
    """Return the process of the posterior means, or raise InputError. JAX-traceable."""
    if not isinstance(posterior, SupportsMeanProcess):
        raise InputError(
            f"The solvers cannot look ahead from a {type(posterior).__name__}. "
            "Use Thompson or BayesUCB, or give the family a `get_mean_process` method."
        )
    return posterior.get_mean_process()


@runtime_checkable
class SupportsKnowledgeGradient(Protocol):
    """Dependent arms that compute their own knowledge gradient. Independent ones need only a mean process."""

    def compute_knowledge_gradient(self, signed_means: Array) -> Array:
        """Return the expected increase of `max(signed_means)` from one reward of each arm, (K,). JAX-traceable."""


@runtime_checkable
class SupportsSurrogate(Protocol):
    """A posterior whose mean process is an estimated surrogate, on which no bound may be based."""

    def prepare_surrogate(self) -> Self:
        """Return the posterior with the estimates that `get_mean_process` needs in compiled code."""

    def simulate_mean_paths(self, pull_count: int) -> MeanPaths | None:
        """For a posterior of one arm, return paths of its mean, or None if the surrogate is accurate enough."""

    def simulate_staged_paths(self) -> StagedMeanPaths | None:
        """For a posterior of one arm, return such paths, or None if the surrogate is accurate over many pulls."""

    def discretize_model(self) -> DiscreteModel:
        """For a posterior of one arm, return an approximation with finitely many parameters and observations."""

    def is_update_of(self, start: Posterior) -> bool:
        """Return whether updates of `start` could have produced this posterior."""


def has_surrogate(model: object) -> TypeIs[SupportsSurrogate]:
    """Return whether `model` has a surrogate. Unlike `isinstance`, `issubclass` caches a negative answer."""
    return issubclass(type(model), SupportsSurrogate)


def prepare_surrogate[M: RewardModel](model: M) -> M:
    """Return `model` with its surrogate estimated, if it has one."""
    return model.prepare_surrogate() if has_surrogate(model) else model


def simulate_staged_paths(posterior: Posterior) -> StagedMeanPaths | None:
    """Return paths of the mean of a posterior of one arm, or None if its mean process is accurate."""
    return posterior.simulate_staged_paths() if has_surrogate(posterior) else None


class FiniteOutcomes(Protocol):
    """The predictive distribution of independent arms whose observations take one of M outcomes."""

    @property
    def payoffs(self) -> Floats:
        """The reward of each arm under each outcome, of shape (K, M)."""

    def compute_predictive_probabilities(self, arm: int, counts: Array) -> Floats:
        """Return the next outcome's distribution (S, M) after each row of further outcome `counts` (S, M)."""

    def compute_means(self, arm: int, counts: Array) -> Floats:
        """Return the arm's posterior mean (S,) after each row of further outcome `counts` (S, M)."""


@runtime_checkable
class SupportsFiniteOutcomes(Protocol):
    """A posterior whose information states can be enumerated by outcome counts, so that solvers are exact."""

    def get_finite_outcomes(self) -> FiniteOutcomes | None:
        """Return the predictive distribution, or None if this instance's outcomes are not finite."""

    def count_outcomes(self) -> Array:
        """Return counts of shape (K, M) to which each observed outcome adds 1, from any origin. JAX-traceable."""

    def update_from_counts(self, counts: Array) -> Self:
        """Return the posterior after further `counts` of shape (K, M, ...), with the same trailing batch axes."""


def get_finite_outcomes(model: RewardModel) -> FiniteOutcomes | None:
    """Return the predictive distribution over finitely many outcomes, or None if there is none."""
    return model.get_finite_outcomes() if isinstance(model, SupportsFiniteOutcomes) else None


def count_outcomes(posterior: Posterior) -> Array:
    """Return the outcome counts (K, M) of a posterior that has finite outcomes. JAX-traceable."""
    return cast(SupportsFiniteOutcomes, posterior).count_outcomes()


def update_from_counts[P: Posterior](posterior: P, counts: Array) -> P:
    """Update a posterior that has finite outcomes with `counts` of shape (K, M, ...)."""
    return cast(P, cast(SupportsFiniteOutcomes, posterior).update_from_counts(counts))


@runtime_checkable
class SupportsDiscounting(Protocol):
    """Required by `Forgetting`."""

    def discount_evidence(self, prior: Self, decay_factor: Array) -> Self:
        """Return the model with the likelihood since `prior` raised to the power `decay_factor`. JAX-traceable."""


@runtime_checkable
class SupportsRecentering(Protocol):
    """Required of the prior of `decide`."""

    def recenter_prior(self, total: float, count: float) -> Self:
        """Return a prior at least as strong as this one, centered on the mean of `count` rewards with sum `total`."""


def recenter_prior[P: Posterior](prior: P, total: float, count: float) -> P:
    """Return `prior` centered on the pooled mean `total / count`, or raise InputError."""
    if not isinstance(prior, SupportsRecentering):
        raise InputError(f"{type(prior).__name__} cannot be the prior of a report: it has no `recenter_prior` method.")
    return prior.recenter_prior(total, count)


@runtime_checkable
class SupportsNewArms(Protocol):
    """Required by `add_arm` of `Agent` and `Experiment`."""

    @property
    def accepts_arm_prior(self) -> bool:
        """Whether a new arm can have its own prior. If not, the model determines the prior."""

    def add_arm(self, name: str, prior: RewardModel) -> Self:
        """Return the model with one more arm, which starts from the distribution that all arms of `prior` share."""


def add_arm[M: RewardModel](model: M, name: str, prior: RewardModel) -> M:
    """Return `model` with one more arm, or raise InputError."""
    if not isinstance(model, SupportsNewArms):
        raise InputError(f"An arm cannot be added to a {type(model).__name__}: it has no `add_arm` method.")
    return model.add_arm(name, prior)


def accepts_arm_prior(model: RewardModel) -> bool:
    """Return whether a new arm of `model` can have its own prior."""
    return isinstance(model, SupportsNewArms) and model.accepts_arm_prior


@runtime_checkable
class SupportsSimulationState(Protocol):
    """A model whose state in the simulator is more than a few numbers for each arm."""

    def init_simulation_state(self, run_count: int, horizon: int, random: Random) -> Self:
        """Return the initial state of `run_count` runs, with a trailing axis of runs on every array."""

    def estimate_state_size(self) -> int:
        """Return the approximate number of array elements that one step of one run processes."""


def init_simulation_state[M: RewardModel](model: M, run_count: int, horizon: int, random: Random) -> M:
    """Return the simulator's initial state: by default, `model` with a trailing axis of runs."""
    if isinstance(model, SupportsSimulationState):
        return model.init_simulation_state(run_count, horizon, random)
    return broadcast_runs(model.replace(arms=()), run_count)  # names are static, so each new set would recompile


def estimate_state_size(model: RewardModel) -> int:
    """Return the approximate number of array elements that one step of one run processes: by default, K."""
    return model.estimate_state_size() if isinstance(model, SupportsSimulationState) else len(model)


@runtime_checkable
class SupportsFloat32(Protocol):
    """A model that the simulator may run in single precision."""

    def fits_float32(self, horizon: int, magnitude: float) -> bool:
        """Return whether float32 is accurate enough for `horizon` more rewards of about this `magnitude`."""


def fits_float32(model: RewardModel, horizon: int, magnitude: float) -> bool:
    """Return whether the simulator may use float32: by default, False."""
    return isinstance(model, SupportsFloat32) and model.fits_float32(horizon, magnitude)


class SupportsContext(Protocol):
    """A model that can use a context: every `ContextualModel`, and a fit whose model has a `context` argument."""

    @property
    def requires_context(self) -> bool:
        """Whether the mean rewards are undefined without a context."""

    @property
    def accepts_context(self) -> bool:
        """Whether this instance would use a context."""

    def serialize_context(self, context: Any) -> Any:
        """Validate one context and return it as JSON-compatible lists, dicts, numbers and strings."""

    def serialize_contexts(self, contexts: Any) -> list[Any]:
        """Validate a table of contexts and return its rows in a form that `encode_contexts` and `given` accept."""

    def encode_contexts(self, rows: list[Any]) -> tuple[Self, Floats]:
        """Return the model extended to any new categories in `rows`, and their features (n, feature_count)."""

    def condition_on_features(self, features: Array) -> Posterior:
        """Return the posterior for `features` of shape (feature_count, ...), or None for no context. JAX-traceable."""


def accepts_context(model: RewardModel) -> bool:
    """Return whether `model` would use a context, even if it does not require one."""
    return getattr(model, "accepts_context", False)


def _require_context_support(model: RewardModel) -> SupportsContext:
    if not accepts_context(model):
        raise make_unused_context_error(model)
    return cast(SupportsContext, model)


def serialize_context(model: RewardModel, context: Any) -> Any:
    """Return one context in JSON-compatible form, or raise InputError."""
    return _require_context_support(model).serialize_context(context)


def serialize_contexts(model: RewardModel, contexts: Any) -> list[Any]:
    """Return the validated rows of a table of contexts, or raise InputError."""
    return _require_context_support(model).serialize_contexts(contexts)


def encode_contexts[M: RewardModel](model: M, contexts: Any) -> tuple[M, Floats]:
    """Return `model` extended to the table `contexts`, and its features (n, feature_count), or raise InputError."""
    extended, features = _require_context_support(model).encode_contexts(serialize_contexts(model, contexts))
    return cast(M, extended), features


def condition_on_features(model: RewardModel, features: Array) -> Posterior:
    """Return the posterior for `features`: `model` itself, unless it requires a context. JAX-traceable."""
    if requires_context(model):
        return cast(SupportsContext, model).condition_on_features(features)
    return cast(Posterior, model)
