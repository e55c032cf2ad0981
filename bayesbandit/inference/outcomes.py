"""Future observations: whether the model can generate them as the solvers and the simulator assume, and how."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import export

from bayesbandit._utils.typing import Array, Floats
from bayesbandit.errors import InputError, format_names
from bayesbandit.inference.model import (
    FlatModel,
    evaluate_parameters,
    evaluate_rows,
    map_positions_and_rows,
    sample_outcomes,
)
from bayesbandit.inference.model_checks import make_probe_rows
from bayesbandit.inference.model_trace import Arrays
from bayesbandit.inference.rows import Rows
from bayesbandit.inference.tracing import compile_function
from bayesbandit.numerics.backend import is_traced
from bayesbandit.numerics.random import Random
from bayesbandit.posteriors.instances import BanditInstance

MAX_ENUMERATED_OUTCOMES = 128
MEAN_TOLERANCE = 0.01
"""How far the expected payoff may be from the site "mean", relative to the largest mean."""
MONTE_CARLO_CELLS = 2**13
MAX_Z_SCORE = 4.0
REFERENCE_COLUMN_VALUES = (1.0, 1e9)
"""One unit of exposure, and unlimited time."""

type OutcomeTable = tuple[tuple[str, tuple[int, ...]], ...]
"""For each outcome column, its value in each of the M joint outcomes."""


@dataclass(frozen=True, eq=False)
class OutcomeChecks:
    """Tests of a model's forward run, at `positions` of shape (position_count, parameter_count). Each runs once."""

    model: FlatModel
    positions: Floats
    unbound_columns: tuple[str, ...]

    def require_sampler(self, consumer: str, *, has_context: bool = False) -> None:
        """Raise InputError unless the model generates observations whose expected payoff is its site "mean"."""
        name = self.model.graph.name
        if not self.model.is_rowwise:
            raise InputError(
                f"{consumer} cannot add one reward at a time to the model {name}, whose likelihood does not factorize "
                "over observations. Give it no parameter for each row, let no row depend on the others, "
                "and compute on columns with jax.numpy, not numpy."
            )
        for column in self.unbound_columns:
            if column != "context" or not has_context:
                raise InputError(
                    f"A future observation has no {column}=, which the model {name} needs. "
                    f"Pass its value, as in columns={{{column!r}: 1}}."
                )
        if self.sampler_error or not self.is_payoff_consistent:
            cause = self.sampler_error or (
                'the expected payoff is not its site "mean". If the payoff is not "reward" itself, add a deterministic '
                'site "utility" with one value for each observation, computed from the sampled outcomes, as in '
                'numpyro.deterministic("utility", prices[arm] * purchase)'
            )
            raise InputError(f"{consumer} cannot draw rewards from the model {name}: {cause}.")

    def require_exact_likelihood(self, consumer: str) -> None:
        """Raise InputError unless, in addition, the model learns by the density from which it draws."""
        self.require_sampler(consumer)
        if not self._is_likelihood_normalized:
            raise InputError(
                f"{consumer} cannot look ahead under the model {self.model.graph.name}: a factor, mask or scale makes "
                "its likelihood differ from the distribution of its rewards. Use simulate with Thompson or BayesUCB."
            )

    @cached_property
    def sampler_error(self) -> str:
        """Why the model cannot draw its observed columns; empty if it can."""
        graph = self.model.graph
        if graph.outcome_sampler is None:
            return f"it fails with reward=None ({graph.outcome_sampler_error})"
        fixed_sites = {*graph.layout.observed_sites} & {*graph.likelihood_sites} - {*graph.outcome_sites.values()}
        if fixed_sites:
            return f"no single column holds the observations of {format_names(sorted(fixed_sites))}"
        rows = Rows(self.model.columns, np.ones(len(self.model.columns["arm"])))
        rows = make_probe_rows(self.model, rows, np.random.default_rng(0)) if self.model.is_rowwise else rows
        values = evaluate_rows(self.model, self.positions[:1], rows.columns)
        is_possible = np.isfinite(values.log_likelihood[0])
        for column, site in graph.outcome_sites.items():
            if not np.array_equal(values.sites[site][0][is_possible], rows.columns[column][is_possible]):
                return f"the site {site!r} observes a function of {column}=, not the column itself"
        return ""

    @cached_property
    def outcome_table(self) -> OutcomeTable | None:
        """The joint outcomes, if they are finite and few."""
        bounds = {name: (low.min(), high.max()) for name, (low, high) in self._describe(self.model)[1].items()}
        if math.prod(high - low + 1 for low, high in bounds.values()) > MAX_ENUMERATED_OUTCOMES:
            return None
        joint = itertools.product(*(range(int(low), int(high) + 1) for low, high in bounds.values()))
        return tuple(zip(bounds, zip(*joint, strict=True), strict=True))

    @cached_property
    def is_payoff_unbiased(self) -> bool:
        """Whether the expected payoff is the site "mean", at the input columns of future observations."""
        return self._matches_means(*self._expected_payoffs)

    @cached_property
    def is_payoff_consistent(self) -> bool:
        """Whether it is unbiased, or else an input column, such as an exposure, accounts for the difference."""
        if self.is_payoff_unbiased:
            return True
        columns = self.model.columns
        input_names = columns.keys() - self.model.graph.outcome_sites.keys() - {"arm"}
        input_names -= {"trials"} if np.all(columns.get("trials", 1) == 1) else set()
        if not input_names:
            return False
        expected, errors = self._expected_payoffs
        order = self._means.argsort(axis=1)
        steps = np.diff(np.take_along_axis(expected, order, axis=1))
        ordered_errors = np.take_along_axis(errors, order, axis=1)
        slack = MAX_Z_SCORE * np.hypot(ordered_errors[:, 1:], ordered_errors[:, :-1]) + 1e-9 * np.abs(expected).max()
        if (steps >= -slack).all():
            return True
        continuous = [name for name in input_names if columns[name].dtype.kind == "f"]
        references = (
            self.model.replace_columns({name: np.full_like(columns[name], value) for name in continuous})
            for value in REFERENCE_COLUMN_VALUES
        )
        return any(self._matches_means(*self._estimate_expected_payoffs(model)) for model in references)

    @cached_property
    def _means(self) -> Floats:
        return np.asarray(evaluate_parameters(self.model, self.positions).means)

    @cached_property
    def _expected_payoffs(self) -> tuple[Floats, Floats]:
        return self._estimate_expected_payoffs(self.model)

    @cached_property
    def _is_likelihood_normalized(self) -> bool:
        columns = {"arm": np.arange(self.model.arm_count).repeat(4)}
        generator = np.random.default_rng(0)
        sampled, evaluated = map_positions_and_rows(_compare_densities, self.model, self.positions, columns, generator)
        return bool(np.isclose(sampled, evaluated, rtol=1e-7, atol=1e-7)[np.isfinite(sampled)].all())

    def _matches_means(self, expected: Floats, errors: Floats) -> bool:
        tolerance = MEAN_TOLERANCE * np.abs(self._means).max(axis=1, keepdims=True)
        is_off = np.abs(expected - self._means) > tolerance + MAX_Z_SCORE * errors
        # A sample of a skewed payoff can miss its tail, so a Monte Carlo estimate must be off at most positions.
        return not (is_off.mean(axis=0) > (0.5 if errors.any() else 0)).any()

    def _describe(self, model: FlatModel) -> tuple[Floats, dict[str, tuple[Floats, Floats]]]:
        columns = {"arm": np.arange(model.arm_count)}
        described: Any = map_positions_and_rows(
            _describe_rewards, model, self.positions, columns, np.random.default_rng(0)
        )
        return described[0], described[1]

    def _estimate_expected_payoffs(self, model: FlatModel) -> tuple[Floats, Floats]:
        """Return the expected payoffs and their standard errors, each of shape (position_count, arm_count)."""
        expected = self._describe(model)[0]
        if not model.graph.has_utility and np.isfinite(expected).all():
            return expected, np.zeros_like(expected)
        if self.outcome_table is not None:
            probabilities, payoffs = enumerate_outcomes(
                model, self.positions, self.outcome_table, range(model.arm_count)
            )
            return (probabilities * payoffs).sum(axis=2), np.zeros_like(expected)
        sample_size = max(MONTE_CARLO_CELLS // model.arm_count, 256)
        columns = {"arm": np.arange(model.arm_count).repeat(sample_size)}
        payoffs = sample_outcomes(model, self.positions, columns, np.random.default_rng(0))[1]
        payoffs = payoffs.reshape(*expected.shape, sample_size)
        errors = payoffs.std(axis=2) / sample_size**0.5
        return payoffs.mean(axis=2), np.where(errors > 0, errors, np.inf)


def enumerate_outcomes(model: FlatModel, positions: Floats, table: OutcomeTable, arms: Any) -> tuple[Floats, Floats]:
    """Return each outcome's probability and payoff, of shape (position_count, len(arms), M)."""
    outcome_count = len(table[0][1])
    columns = {name: np.tile(values, len(arms)) for name, values in table}
    values = evaluate_rows(model, positions, columns | {"arm": np.repeat(arms, outcome_count)})
    likelihoods = np.exp(values.log_likelihood).reshape(len(positions), len(arms), outcome_count)
    totals = np.maximum(likelihoods.sum(axis=2, keepdims=True), 1e-300)
    return likelihoods / totals, values.payoff.reshape(likelihoods.shape)


def match_outcomes(table: OutcomeTable, columns: Arrays) -> Array:
    """Return whether each observation is each outcome, with a leading axis of length M. JAX-traceable."""
    matches = True
    for name, values in table:
        matches &= columns[name] == np.reshape(values, (-1,) + (1,) * columns[name].ndim)
    return matches


@dataclass(frozen=True, eq=False)
class ModelInstance(BanditInstance):
    """True arms whose observations follow a NumPyro model."""

    data_fields = ("model", "positions")
    static_fields = ("arm_indices", "example_rewards")

    model: FlatModel
    positions: Array
    """(parameter_count, run_count)."""
    arm_indices: tuple[int, ...]
    """Each arm's index in the model."""
    example_rewards: tuple[float, ...]

    kind = "the model's"
    requires_float64 = True  # the model was traced in float64

    def pull(self, arm: Array, random: Random) -> Array:
        return self.pull_outcomes(arm, random)[0]

    def pull_outcomes(self, arm: Array, random: Random) -> tuple[Array, Arrays]:
        """Draw one observation in each run. JAX-traceable.

        Returns
        -------
        payoff : array of shape (run_count,)
        outcomes : dict of arrays of shape (run_count, ...)
            The observed columns, by name.
        """
        keys = (random.uniform((2, *arm.shape)) * 2.0**31).astype(np.uint32)
        if is_traced(arm):
            arms = jnp.asarray(self.arm_indices)[arm]
            pull = _pull_outcomes if self.positions.dtype == np.float64 else _pull_in_float32_program
            return pull(self.model, self.positions, arms, keys)
        with jax.enable_x64():
            arms = np.array(self.arm_indices)[arm]
            drawn: tuple[Array, Arrays] = jax.device_get(_pull_on_host(self.model, self.positions, arms, keys))
        return drawn

    def get_example_rewards(self) -> tuple[float, ...]:
        return self.example_rewards


def _pull_outcomes(model: FlatModel, positions: Array, arms: Array, keys: Array) -> tuple[Array, Arrays]:
    def pull_once(position: Array, arm: Array, key: Array) -> Any:
        sample, payoff = model.sample_outcomes(position, key[None], {"arm": arm[None]})
        return payoff[0], {name: values[0] for name, values in sample.values.items()}

    drawn: tuple[Array, Arrays] = jax.vmap(pull_once, -1)(positions, arms, keys)
    return drawn


def _pull_in_float32_program(*arguments: Any) -> tuple[Array, Arrays]:
    """Draw payoffs for a conjugate prior that runs in float32. The model is float64, so it is lowered separately."""
    leaves, structure = jax.tree.flatten(arguments)

    def pull(*leaves: Array) -> Array:
        return _pull_outcomes(*jax.tree.unflatten(structure, leaves))[0].astype(np.float32)

    examples = [np.zeros(leaf.shape, leaf.dtype) for leaf in leaves]
    with jax.enable_x64():
        exported: Any = export.export(jax.jit(pull))(*examples)
    return exported.call(*leaves), {}


_pull_on_host = compile_function(_pull_outcomes)


def _describe_rewards(model: FlatModel, position: Array, keys: Array, columns: Arrays) -> Any:
    sample = model.sample_outcomes(position, keys, columns)[0]
    return sample.expected_reward, sample.bounds


def _compare_densities(model: FlatModel, position: Array, keys: Array, columns: Arrays) -> tuple[Array, Array]:
    sample = model.sample_outcomes(position, keys, columns)[0]
    return sample.log_prob, model.evaluate_rows(position, columns | sample.values).log_likelihood
