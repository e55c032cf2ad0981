"""`bb.fit`, and the posterior that it returns."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from bayesbandit._utils.typing import Array, Floats
from bayesbandit._utils.validation import (
    create_seed_sequence,
    get_objective_sign,
    validate_counts,
    validate_finite,
    validate_integer,
)
from bayesbandit.errors import FitError, InputError, format_names
from bayesbandit.inference import arviz_export, model_checks, particles, sampling, smc
from bayesbandit.inference.diagnostics import Diagnostics
from bayesbandit.inference.finite_outcomes import Atoms, CountMarginals, ParticleOutcomes
from bayesbandit.inference.fit_state import FitState
from bayesbandit.inference.marginals import SIMULATED_PARTICLES, KnotMarginals, Link, ParticleMarginals, compute_knots
from bayesbandit.inference.model import FlatModel
from bayesbandit.inference.model_trace import Arrays
from bayesbandit.inference.outcomes import ModelInstance, OutcomeTable, match_outcomes
from bayesbandit.inference.rows import KNOWN_COLUMNS, Rows, validate_rows
from bayesbandit.inference.serialization import decode_fit, encode_fit
from bayesbandit.inference.smc import ObservationBuffer, ParticleState
from bayesbandit.inference.specification import FitSpecification, ModelFunction
from bayesbandit.inference.surrogate import (
    Lookahead,
    SurrogateKind,
    SurrogateParameters,
    build_mean_process,
)
from bayesbandit.numerics.backend import (
    find_unique_rows,
    get_array_namespace,
    get_special_functions,
    is_traced,
    one_hot,
    sqrt,
)
from bayesbandit.numerics.pytree import broadcast_runs, register_pytrees
from bayesbandit.numerics.quadrature import BestArmStatistics
from bayesbandit.numerics.random import Random, SeededRandom
from bayesbandit.posteriors import operations
from bayesbandit.posteriors.arms import ArmIndices, ArmsSpec, resolve_arm_indices, resolve_arm_names
from bayesbandit.posteriors.base import Posterior
from bayesbandit.posteriors.discrete_model import DiscreteModel, MeanPaths, StagedMeanPaths
from bayesbandit.posteriors.instances import BanditInstance
from bayesbandit.posteriors.mean_process import ScaledMeanProcess

if TYPE_CHECKING:
    from xarray import DataTree

DEFAULT_DRAWS = 2000
MIN_DRAWS = 100
MAX_DRAWS = 100_000
MAX_ARMS = 1000
MAX_SIMULATED_HORIZON = 2**20


def fit(
    model: ModelFunction,
    arm: ArrayLike | None = None,
    reward: ArrayLike | None = None,
    *,
    arms: ArmsSpec = None,
    seed: int | None = 0,
    draws: int = DEFAULT_DRAWS,
    repeats: ArrayLike = 1,
    **keywords: Any,
) -> Fitted:
    """Return the posterior of a NumPyro model, sampled by NUTS. With no data, return its prior.

    Parameters
    ----------
    model : callable
        A function `model(arm, reward=None, *, n_arms)`. Its site "mean", of shape (n_arms,), is each arm's expected
        payoff. Its site "reward" observes `reward`, and is the payoff unless there is a site "utility".
    arm : array-like of shape (n,), optional
        Index or name of each observation's arm.
    reward : array-like of shape (n,), optional
    arms : int or sequence of str, optional
        The number of arms, or their names. By default, those in `arm`.
    seed : int or None, default 0
    draws : int, default 2000
        For each of the four chains.
    repeats : int or array-like of shape (n,), default 1
        Number of times each observation occurred.
    **keywords
        Passed to the model. `trials`, `se`, `context` and any array are columns, with one value for each observation.
        Any other value is passed as it is.

    Raises
    ------
    FitError
        If the chains fail their diagnostics, even after three retries with smaller steps.
    """
    if not callable(model):
        raise InputError(
            f"A model is a NumPyro function {model_checks.SIGNATURE}, such as bb.models.student_t, not {model!r:.80}."
        )
    if (arm is None) != (reward is None):
        raise InputError("Give fit both arm and reward, or neither for the prior.")
    arm, reward = (() if values is None else values for values in (arm, reward))
    names = resolve_arm_names(_infer_arms(arm) if arms is None else arms)
    validate_integer("For a NumPyro model, the number of arms", len(names), 1, MAX_ARMS)
    columns = {}
    settings = {}
    for name, value in keywords.items():
        if value is not None and (name in KNOWN_COLUMNS or np.ndim(value)):
            columns[name] = value
        elif name not in KNOWN_COLUMNS:
            settings[name] = value.item() if hasattr(value, "item") else value
    rows = validate_rows(resolve_arm_indices(names, arm), reward, repeats, columns)
    draws = validate_integer("draws", draws, MIN_DRAWS, MAX_DRAWS)
    empty = FitSpecification(model, settings, names, rows.take(slice(0)), draws, create_seed_sequence(seed))
    record = sampling.sample_posterior(empty.append_rows(rows))
    return Fitted.from_state(FitState.from_record(record, {}), tuple(range(len(names))))._require_convergence()


def _infer_arms(arm: ArrayLike) -> int | list[str]:
    given = np.ravel(np.asarray(arm, dtype=object if isinstance(arm, list | tuple) else None))
    if not given.size:
        raise InputError("With no data, fit needs arms=: their number, or their names.")
    if isinstance(given[0], str):
        return list(dict.fromkeys(given.tolist()))
    used = np.unique(validate_counts("An arm's index", given))
    if used[-1] >= len(used):
        raise InputError(
            f"Numbers are arm indices, and not all of 0 to {used[-1]:.0f} occur. Pass arms=, or give names."
        )
    return len(used)


class Fitted(Posterior):
    """A NumPyro model and its data, as weighted particles. It can be used wherever a conjugate posterior can.

    Attributes
    ----------
    arm_indices : tuple of int
        Each arm's index in the model. `take` selects arms, and leaves the model whole.
    requires_context : bool
        Whether the means are undefined until `given` is called.
    requires_outcomes : bool
        Whether an observation is more than its payoff, so that the simulator must call `update_from_outcomes`.
    """

    data_fields = ("model", "particles", "buffer", "surrogate", "outcome_counts", "added_counts")
    static_fields: ClassVar[Any] = (
        *("arm_indices", "requires_context", "requires_outcomes", "link", "surrogate_kind", "outcome_table"),
        *("state", "lookahead"),
    )

    state: FitState
    """The host's part. In the simulator it is None, as is `lookahead`."""
    lookahead: Lookahead
    model: FlatModel
    particles: ParticleState
    arm_indices: tuple[int, ...]
    requires_context: bool
    requires_outcomes: bool
    link: Link
    buffer: ObservationBuffer | None = None
    """Kept here only in the simulator."""
    surrogate: SurrogateParameters | None = None
    surrogate_kind: SurrogateKind | None = None
    outcome_table: OutcomeTable | None = None
    outcome_counts: Array = None
    """(K, M): kept only in the simulator, with `outcome_table`."""
    added_counts: Array = None
    """(K, M, ...): the outcomes that `update_from_counts` has added."""

    accepts_arm_prior = False

    # Construction and storage

    @classmethod
    def from_state(cls, state: FitState, arm_indices: tuple[int, ...]) -> Self:
        """Build the posterior of the arms at `arm_indices` in the model."""
        graph = state.model.graph
        pulls, totals = (values[np.array(arm_indices)] for values in (state.pulls, state.totals))
        pulls.flags.writeable = False
        totals.flags.writeable = False
        attributes = {
            "state": state,
            "lookahead": Lookahead(state),
            "model": state.model,
            "particles": state.particles,
            "arms": tuple(state.specification.arms[index] for index in arm_indices),
            "arm_indices": arm_indices,
            "pulls": pulls,
            "totals": totals,
            "independent": state.record.structure.is_independent,
            "requires_context": graph.requires_context,
            "requires_outcomes": graph.has_utility or len(graph.outcome_sites) > 1,
            "link": state.record.structure.link,
        }
        return cls.construct_unchecked(attributes)

    def to_bytes(self) -> bytes:
        """Serialize the fit. `from_bytes` restores it exactly, so that later updates give the same results."""
        self._require_no_added_counts()
        return encode_fit(self.state, self.arm_indices)

    @classmethod
    def from_bytes(cls, data: bytes, model: ModelFunction | None = None) -> Self:
        """Restore a fit. Unless its model is a bundled one, pass the same function as `model`."""
        return cls.from_state(*decode_fit(data, model))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the data, the particles and the settings to a NumPy `.npz` file, without any code."""
        data = self.to_bytes()
        temporary = Path(f"{path}.partial")  # an interrupted write must not destroy an earlier file
        try:
            temporary.write_bytes(data)
            temporary.replace(path)
        except OSError as error:
            raise InputError(f"{path} cannot be written: {error.strerror}.") from None

    @classmethod
    def load(cls, path: str | PathLike[str], model: ModelFunction | None = None) -> Self:
        """Read a fit that `save` wrote. Unless its model is a bundled one, pass the same function as `model`."""
        try:
            data = Path(path).read_bytes()
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        return cls.from_bytes(data, model)

    # Summaries

    def __repr__(self) -> str:
        if self.requires_context or self.state.record.is_improper:
            means = "by context" if self.requires_context else "undefined"
        else:
            means = np.array2string(self.mean(), separator=", ", threshold=12, precision=4)
        return f"Fitted({self.specification}, means={means}, arms={list(self.arms) if len(self) <= 12 else len(self)})"

    @property
    def specification(self) -> FitSpecification:
        return self.state.record.specification

    @property
    def model_name(self) -> str:
        return self.specification.name

    @property
    def diagnostics(self) -> Diagnostics | None:
        """Those of the last run of NUTS; None if the particles were drawn directly from the prior."""
        return self.state.record.diagnostics

    def mean(self) -> Array:
        return self._get_marginals().compute_mean()

    def std(self) -> Array:
        return sqrt(self._get_marginals().compute_variance())

    def compute_cdf(self, x: Floats) -> Floats:
        return self._get_marginals().compute_cdf(x)

    def sample_link(self, random: Random) -> Array:
        return self._get_marginals().sample_link(random)

    def compute_link_quantile(self, tail: Array, *, upper: bool) -> Array:
        z = get_special_functions(self.pulls).normal_isf(tail)
        return self._get_marginals().compute_link_quantile(z if upper else -z)

    def apply_inverse_link(self, link_value: Array) -> Array:
        return self.link.invert(link_value)

    def joint_draws(self) -> Floats:
        """Return equally weighted joint draws of the arms' means, of shape (K, particle_count)."""
        self._require_means()
        return particles.resample_joint_draws(self.particles, np.array(self.arm_indices))

    def compute_best_arm_statistics(self, *, minimize: bool) -> BestArmStatistics:
        by_draw = particles.compare_draws(get_objective_sign(minimize) * self.joint_draws())
        return BestArmStatistics(*(values.mean(axis=1) for values in by_draw))

    def standings_error(self, *, minimize: bool = False) -> BestArmStatistics:
        """Return the Monte Carlo standard errors of `prob_best` and `expected_loss`, each of shape (K,)."""
        by_draw = particles.compare_draws(get_objective_sign(minimize) * self.joint_draws())
        return BestArmStatistics(*map(particles.compute_mcse, by_draw))

    def sample_particles(self, count: int, random: Random) -> tuple[Floats, Floats]:
        """Draw positions, of shape (parameter_count, count), and their means, of shape (K, count)."""
        self._require_means()
        chosen = particles.choose_particles(self.particles, count, random)
        positions, means = particles.gather_particles(self.model, self.particles, chosen)
        return positions, means[np.array(self.arm_indices)]

    def sample(self, n: int, seed: int | None = None) -> Floats:
        return self.sample_particles(validate_integer("n", n, 0), SeededRandom(seed))[1].T

    def to_arviz(
        self, draws: int | None = None, seed: int | None = 0, *, max_bytes: int = arviz_export.MAX_BYTES
    ) -> DataTree:
        """Return the chains, the data, the log prior and likelihood, and the prior and posterior predictive.

        Parameters
        ----------
        draws : int, optional
            For each chain. If it differs from the fit's, or after an online update, NUTS runs again.
        seed : int or None, default 0
            Of the predictive draws.
        max_bytes : int, default 512 MiB
            The budget of the values for each draw and observation. Draws are thinned first, and then observations.
        """
        max_bytes = validate_integer("max_bytes", max_bytes)
        record = self.state.record
        specification = record.specification
        if draws is not None:
            specification = replace(specification, draws=validate_integer("draws", draws, MIN_DRAWS, MAX_DRAWS))
        if record.chains is None or specification.draws != record.specification.draws:
            record = sampling.resample_posterior(record, self.model, specification)
        assert record.chains is not None
        model = record.chains.model
        chains = record.chains._replace(
            model=model.replace_columns(self.state.bound_columns) if model.is_rowwise else model
        )
        options = arviz_export.ExportOptions(max_bytes, not self.requires_context, not self.state.checks.sampler_error)
        tree = arviz_export.export_chains(specification, chains, SeededRandom(seed).generator, options)
        return tree if self.arms == specification.arms else tree.sel(arm=list(self.arms))

    # Updates

    def update(self, arm: ArrayLike, reward: ArrayLike, *, repeats: ArrayLike = 1, **columns: ArrayLike) -> Self:
        """Return the posterior after more observations. Further columns, such as `trials`, go to the model."""
        arm_indices = np.array(self.arm_indices)[resolve_arm_indices(self.arms, arm)]
        new_rows = validate_rows(arm_indices, reward, repeats, columns)
        if not new_rows.size:
            return self
        self._require_no_added_counts()
        return self._apply_state(self.state.update(new_rows))

    def update_batch(self, arm_indices: ArmIndices, rewards: Floats, weights: Floats) -> Self:
        return self.update(arm_indices, rewards, repeats=weights)

    def validate_rewards(self, rewards: Floats) -> None:
        self.state.validate_rewards(self.arm_indices[0], rewards)

    def take(self, arm_indices: ArmIndices) -> Self:
        arms = tuple(self.arms[index] for index in arm_indices)
        by_arm = {name: getattr(self, name) for name in ("pulls", "totals", "surrogate", "added_counts")}
        selected = jax.tree.map(lambda array: array[arm_indices], by_arm)
        return self.replace(arms=arms, arm_indices=tuple(self.arm_indices[index] for index in arm_indices), **selected)

    def add_arm(self, name: str, prior: Posterior) -> Self:
        """Fit again with one more arm. The model sets its prior, so `prior` is not used."""
        arms = self.specification.arms
        state = self.state.refit(replace(self.specification, arms=(*arms, name)))
        return self.from_state(state, (*self.arm_indices, len(arms)))._require_convergence()

    def impute_pending_rewards(self, pending: Array) -> Self:
        """Shrink each arm's particles toward their mean, as if its pseudo-count were one more than its pulls."""
        xp = get_array_namespace(self.pulls)
        state = self.particles
        selection = np.eye(self.model.arm_count)[:, np.array(self.arm_indices)]
        shrinkage = xp.tensordot(selection, 1 - sqrt((self.pulls + 1) / (self.pulls + 1 + pending)), 1)[:, None]
        center = (state.means * state.weights).sum(axis=1, keepdims=True)
        means, knots = jax.tree.map(lambda values: values + shrinkage * (center - values), (state.means, state.knots))
        return super().impute_pending_rewards(pending).replace(particles=state._replace(means=means, knots=knots))

    # Input columns and contexts

    def bind_columns(self, columns: Mapping[str, ArrayLike] | None) -> Self:
        """Fix the values, for future observations, of columns that the model needs and does not generate.

        Parameters
        ----------
        columns : mapping, optional
            The value of each column for one observation, such as `{"exposure": 1.0}`.
        """
        if columns is None:
            return self
        bound = self._apply_state(self.state.bind_columns(columns))
        return bound.replace(requires_context=self.requires_context)

    @property
    def accepts_context(self) -> bool:
        specification = self.specification
        names = specification.rows.columns if specification.rows.size else specification.get_keyword_defaults()
        return "context" in names or self.requires_context

    def serialize_context(self, context: Any) -> Any:
        return validate_finite("context", context).tolist()

    def serialize_contexts(self, contexts: Any) -> list[Any]:
        return list(validate_finite("context", contexts).tolist())

    def encode_contexts(self, rows: list[Any]) -> tuple[Self, Floats]:
        state, contexts = self.state.declare_contexts(np.array(rows, float))
        return self._apply_state(state), contexts

    def given(self, context: Any) -> Posterior:
        if context is None and not self.requires_context:
            return self
        posterior, contexts = self.encode_contexts([self.serialize_context(context)])
        conditioned = self._apply_state(posterior.state.condition_on_context(contexts))
        return operations.impute_reward_sums(conditioned.replace(requires_context=False))

    def condition_on_features(self, features: Array) -> Posterior:
        def compute_means(model: FlatModel, positions: Array, context: Array) -> Array:
            return model.replace_columns({"context": context[None]}).compute_features(positions)[1]

        means = jax.vmap(compute_means, -1, -1)(self.model, self.particles.positions, features)
        state = self.particles._replace(means=means, knots=compute_knots(means))
        return operations.impute_reward_sums(self.replace(particles=state, requires_context=False))

    # Simulation

    def sample_instances(self, run_count: int, random: Random) -> ModelInstance:
        self.state.checks.require_sampler("The simulator")
        positions, means = self.sample_particles(run_count, random)
        example_rewards = () if self.requires_outcomes else self.state.record.structure.example_rewards
        return ModelInstance(means, self.model, positions, self.arm_indices, example_rewards)

    def validate_instance(self, instance: BanditInstance) -> None:
        """Raise InputError if the model needs outcomes that the true arms do not supply."""
        names = sorted(self.model.graph.outcome_sites)
        supplied = sorted(instance.model.graph.outcome_sites) if isinstance(instance, ModelInstance) else None
        if self.requires_outcomes and supplied != names:
            raise self._make_missing_outcomes_error()

    def estimate_state_size(self) -> int:
        return SIMULATED_PARTICLES * self.model.parameter_count

    def init_simulation_state(self, run_count: int, horizon: int, random: Random) -> Self:
        self.state.checks.require_sampler("The simulator", has_context=self.requires_context)
        if not self.requires_context:
            self._require_means()
        validate_integer("For a fitted posterior, horizon", horizon, 1, MAX_SIMULATED_HORIZON)
        table = self._get_finite_table()
        shared = {
            "model": self.model,
            "buffer": ObservationBuffer.allocate(self.specification.rows, horizon),
            "pulls": self.pulls,
            "totals": self.totals,
            "surrogate": self.surrogate,
            "outcome_counts": None if table is None else self.count_outcomes(),
        }
        return self.replace(
            **broadcast_runs(shared, run_count),
            **dict.fromkeys(("state", "lookahead")),
            arms=(),
            particles=particles.select_simulation_particles(self.model, self.particles, run_count, random),
            outcome_table=table,
        )

    def update_step(self, arm: Array, reward: Array, features: Array = None) -> Self:
        if not is_traced(reward):
            return self.update(arm, reward, **({"context": features} if self.requires_context else {}))
        if self.requires_outcomes:
            raise self._make_missing_outcomes_error()
        return self.update_from_outcomes(arm, reward, {"reward": reward}, features)

    def update_from_outcomes(self, arm: Array, payoff: Array, outcomes: Arrays, features: Array = None) -> Self:
        """Condition each run on one observation, as `ModelInstance.pull_outcomes` returns it. JAX-traceable."""
        row = {name: jnp.moveaxis(values, 0, -1) for name, values in outcomes.items()}
        row["arm"] = jnp.asarray(self.arm_indices)[arm]
        if self.requires_context:
            row["context"] = features
        columns = {
            name: row[name][None].astype(column.dtype) if name in row else column
            for name, column in self.model.columns.items()
        }
        new_rows = Rows(columns, jnp.ones((1, len(arm))))
        state, buffer, _ = smc.smc_update(self.model, self.particles, self.buffer, new_rows)
        pulled = one_hot(arm, self.pulls)
        counts = self.outcome_counts
        if self.outcome_table is not None:
            counts = counts + pulled[:, None] * match_outcomes(self.outcome_table, row)
        totals = self.totals + pulled * payoff / new_rows.count_pulls()[0]
        return self.replace(
            particles=state, buffer=buffer, pulls=self.pulls + pulled, totals=totals, outcome_counts=counts
        )

    # Solvers

    def marginals(self) -> Posterior:
        if self.independent:
            return self
        approximation = self.lookahead.approximate_marginals(self.arm_indices, self.mean(), self.std(), self.arms)
        return approximation.replace(pulls=self.pulls, totals=self.totals)

    def prepare_surrogate(self) -> Self:
        if self.surrogate is not None or not self.independent or self.requires_context:
            return self
        self._require_means()
        kind, parameters = self.lookahead.estimate_surrogate(self.arm_indices)
        return self.replace(surrogate=parameters, surrogate_kind=kind)

    def get_mean_process(self) -> ScaledMeanProcess:
        if not self.independent or self.requires_context:
            raise InputError("These arms have no mean process of their own. For an approximation, use marginals().")
        prepared = self.prepare_surrogate()
        assert prepared.surrogate is not None
        assert prepared.surrogate_kind is not None
        return build_mean_process(prepared.surrogate_kind, prepared.surrogate, self.mean(), self.std(), self.pulls)

    def simulate_mean_paths(self, pull_count: int) -> MeanPaths | None:
        return self.lookahead.get_mean_paths(self.arm_indices[0], pull_count)

    def simulate_staged_paths(self) -> StagedMeanPaths | None:
        return self.lookahead.get_staged_paths(self.arm_indices[0], self.get_mean_process().process)

    def discretize_model(self) -> DiscreteModel:
        return self.lookahead.discretize_model(self.arm_indices[0])

    def is_update_of(self, start: Posterior) -> bool:
        if not isinstance(start, Fitted) or start.arm_indices != self.arm_indices:
            return False
        own = self.specification
        first = start.specification
        early_rewards = own.rows.columns["reward"][: first.rows.size]
        has_same_model = self.model.graph == start.model.graph and own.settings == first.settings
        return has_same_model and np.array_equal(early_rewards, first.rows.columns["reward"])

    def get_finite_outcomes(self) -> ParticleOutcomes | None:
        if not self.independent or self.requires_context:
            return None
        self.state.checks.require_exact_likelihood("The solvers")
        if (table := self._get_finite_table()) is None:
            return None
        counts = np.zeros((len(self), len(table[0][1]))) if self.added_counts is None else self.added_counts
        return ParticleOutcomes(self._get_atoms(), counts)

    def count_outcomes(self) -> Array:
        if self.outcome_counts is not None:
            return self.outcome_counts
        counts = self.lookahead.count_outcomes()[np.array(self.arm_indices)]
        return counts if self.added_counts is None else (counts.T + self.added_counts.T).T

    def update_from_counts(self, counts: Array) -> Self:
        payoffs = np.array([atoms.payoffs for atoms in self._get_atoms()])
        return self.prepare_surrogate().replace(
            added_counts=counts if self.added_counts is None else (counts.T + self.added_counts.T).T,
            pulls=(counts.sum(axis=1).T + self.pulls.T).T,
            totals=(np.einsum("km...,km->k...", counts, payoffs).T + self.totals.T).T,
        )

    # Internals

    def _require_means(self) -> None:
        if self.requires_context:
            raise InputError("This model's means depend on a context. Call given(context) first.")
        if self.state is not None and self.state.record.is_improper:
            raise InputError(
                f"The prior of the model {self.model_name} cannot be sampled ({self.diagnostics}), "
                "and may be improper. Update it with rewards for every arm, or give it a proper prior."
            )
        self._require_no_added_counts()

    def _require_no_added_counts(self) -> None:
        if self.added_counts is not None:
            raise InputError("A state of evaluate has only marginal distributions. Use simulate for this policy.")

    def _get_marginals(self) -> ParticleMarginals | CountMarginals:
        if self.added_counts is not None:
            return CountMarginals(self._get_atoms(), self.added_counts, self.link)
        self._require_means()
        state = self.particles
        arms = slice(None) if self.arm_indices == tuple(range(len(state.means))) else np.array(self.arm_indices)
        weights = state.weights[arms if self.independent else slice(1)]
        if state.knots is None:
            return ParticleMarginals(state.means[arms], weights, self.link)
        return KnotMarginals(state.means[arms], weights, self.link, state.knots[arms])

    def _get_finite_table(self) -> OutcomeTable | None:
        return self.lookahead.get_finite_table() if self.independent and not self.requires_context else None

    def _get_atoms(self) -> tuple[Atoms, ...]:
        return tuple(map(self.lookahead.get_atoms, self.arm_indices))

    def _make_missing_outcomes_error(self) -> InputError:
        graph = self.model.graph
        return InputError(
            f"The model {graph.name} learns from {format_names(sorted(graph.outcome_sites))}, not from the payoff, "
            "and this environment does not generate them. Use bb.envs.FromPrior with a fit of the model."
        )

    def _apply_state(self, state: FitState) -> Self:
        if state is self.state:
            return self
        posterior = self.from_state(state, self.arm_indices)
        return posterior if state.record.diagnostics is self.diagnostics else posterior._require_convergence()

    def _require_convergence(self) -> Self:
        if self.specification.rows.size and self.diagnostics and (failures := self.diagnostics.list_failed_checks()):
            raise FitError(
                f"The fit of {self.model_name} stays poor after its retries: {', and '.join(failures)}. "
                "Try priors on the rewards' scale, a model that suits them, or more draws=. "
                "This error's .posterior.to_arviz() shows the chains.",
                self,
            )
        return self


@operations.approximate_best_arm_statistics.register
def _approximate_best_arm_statistics(posterior: Fitted, *, minimize: bool) -> BestArmStatistics:
    if posterior.independent:
        return operations.approximate_best_arm_statistics.dispatch(Posterior)(posterior, minimize=minimize)
    means = posterior.particles.means[np.array(posterior.arm_indices)]
    by_particle = particles.compare_draws(get_objective_sign(minimize) * means)
    return BestArmStatistics(*((values * posterior.particles.weights).sum(axis=1) for values in by_particle))


@operations.compute_prob_best.register
def _compute_prob_best(posterior: Fitted, *, minimize: bool) -> Floats:
    marginals = posterior._get_marginals()
    if isinstance(marginals, CountMarginals):
        return marginals.compute_prob_best(get_objective_sign(minimize))
    return posterior.compute_best_arm_statistics(minimize=minimize).prob_best


@operations.sample_link_batch.register
def _sample_link_batch(posterior: Fitted, size: int, random: Random) -> Array:
    if posterior.added_counts is not None:
        return np.stack([posterior.sample_link(random) for _ in range(size)], axis=-1)
    return posterior.link.apply(posterior.sample_particles(size, random)[1])


@operations.deduplicate_arms.register
def _deduplicate_arms(posterior: Fitted) -> tuple[Posterior, Array]:
    """Flatten any batch axes, and keep one arm for each distinct set of particles and added counts."""
    shape = posterior.pulls.shape
    if posterior.requires_context:
        return posterior, np.arange(len(posterior))
    arms = np.arange(len(posterior)).repeat(posterior.pulls[0].size)
    keys = np.array([posterior.lookahead.find_first_copy(arm) for arm in posterior.arm_indices])[arms, None]
    if posterior.added_counts is None:
        first_indices, inverse_indices = find_unique_rows(keys)
        return posterior.take(first_indices), inverse_indices
    counts = np.moveaxis(posterior.added_counts, 1, -1).reshape(len(arms), -1)
    first_indices, inverse_indices = find_unique_rows(np.hstack([keys, counts]))
    unique = posterior.take(arms[first_indices]).replace(
        added_counts=counts[first_indices],
        pulls=posterior.pulls.ravel()[first_indices],
        totals=posterior.totals.ravel()[first_indices],
    )
    return unique, inverse_indices.reshape(shape)


register_pytrees()
