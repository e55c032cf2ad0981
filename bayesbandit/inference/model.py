"""A user's model, as pure functions of one flat vector of its parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit._utils.typing import Array, Floats
from bayesbandit.inference.model_graph import LikelihoodStages, ModelGraph, ParameterValues, RowValues
from bayesbandit.inference.model_trace import (
    KEY,
    POSITION,
    PRECISION,
    SHIFT,
    Arrays,
    OutcomeSample,
    get_parameter_indices,
)
from bayesbandit.inference.reparam import PartialCentering
from bayesbandit.inference.rows import Rows
from bayesbandit.inference.tracing import TracedFunction, compile_function

# Host calls work on blocks of fixed shapes, so that no number of draws or rows compiles anew.
ROWS_PER_BLOCK = 128
CELLS_PER_BLOCK = 2**17
MAX_POSITIONS_PER_BLOCK = 512
POSITIONS_PER_ROW_BLOCK = 64


class Features(NamedTuple):
    """All that the likelihood needs of a position."""

    by_arm: Array
    """(arm_count, feature_count)."""
    shared: Arrays


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class FlatModel:
    """A model graph with values for its settings. `model_checks.build_model` builds one.

    Every method is JAX-traceable, and takes one position of shape (parameter_count,) unless it says otherwise.
    """

    graph: ModelGraph = field(metadata={"static": True})
    settings: Arrays
    centering: PartialCentering
    columns: Arrays
    """If the graph is rowwise, one row, which holds the input columns of future observations. If not, all rows."""

    @property
    def arm_count(self) -> int:
        return self.graph.arm_count

    @property
    def parameter_count(self) -> int:
        return sum(map(math.prod, self.graph.parameter_shapes.values()))

    @property
    def is_rowwise(self) -> bool:
        return self.graph.layout.is_rowwise

    def get_block_indices(self, block_count: int) -> Array:
        """Return the parameters of each block, of shape (block_count, n). A block is one arm, or the whole model."""
        indices = get_parameter_indices(self.graph.parameter_shapes).values()
        return np.hstack([each.reshape(block_count, -1) for each in indices])

    def replace_columns(self, columns: Arrays) -> FlatModel:
        return replace(self, columns=self.columns | columns)

    def evaluate_parameters(self, position: Array) -> ParameterValues:
        values: ParameterValues = self.graph.evaluate_parameters(self._get_inputs(position))
        return values

    def evaluate_rows(self, position: Array, columns: Arrays) -> RowValues:
        """Evaluate each row. A column that `columns` lacks takes its value from `self.columns`."""
        function = self.graph.evaluate_rows
        values: RowValues = (
            jax.vmap(partial(self._call_on_row, function, position))(columns)
            if self.is_rowwise
            else function(self._get_inputs(position))
        )
        return values

    def sample_prior(self, key: Array) -> tuple[Array, Array]:
        """Draw a position, and return it with its log importance weight."""
        assert self.graph.prior_sampler is not None
        drawn: tuple[Array, Array] = self.graph.prior_sampler(self._get_inputs(self.centering.shift) | {KEY: key})
        return drawn

    def sample_outcomes(self, position: Array, keys: Array, columns: Arrays) -> tuple[OutcomeSample, Array]:
        """Draw each row's outcomes, and return them with its payoff. `keys` has shape (row_count, 2)."""
        sampler = self.graph.outcome_sampler
        assert sampler is not None
        if self.is_rowwise:
            sample = jax.vmap(lambda row, key: self._call_on_row(sampler, position, row, key))(columns, keys)
            return sample, self.evaluate_rows(position, columns | sample.values).payoff
        sample = sampler(self._get_inputs(position) | {KEY: keys[0]})
        return sample, self.replace_columns(sample.values).evaluate_rows(position, {}).payoff

    def compute_features(self, position: Array) -> tuple[Array, Array, Features]:
        """Return the log prior, the means and the features. The graph must be rowwise.

        `position` may have a trailing axis of particles, which every result then has too. The map over them is inside
        that over the arms, so that XLA keeps them in the vector lanes.
        """
        stages = self._get_stages()
        particle_shape = position.shape[1:]

        def evaluate(stage: TracedFunction, arm: Array, values: Arrays) -> Any:
            def call_stage(position: Array, values: Arrays) -> Any:
                return stage(self._get_inputs(position) | {"arm": arm} | values)

            return (jax.vmap(call_stage, -1, -1) if particle_shape else call_stage)(position, values)

        axes = {
            name: 0 if "arm" in read else None for name, read in stages.compute_arm_features.find_dependencies().items()
        }
        arms = np.arange(self.arm_count)[:, None]
        values = jax.vmap(lambda arm: evaluate(stages.compute_arm_features, arm, {}), out_axes=axes)(arms)
        first_arm = {name: value if axes[name] is None else value[0] for name, value in values.items()}
        log_prior, means = evaluate(stages.compute_prior_and_means, self.columns["arm"], first_arm)
        needed = [name for name in stages.compute_log_likelihood.input_names if name in values]
        shape = (self.arm_count, -1, *particle_shape)
        by_arm = [values[name].reshape(shape).astype(float) for name in needed if axes[name] == 0]
        shared = {name: values[name].astype(float) for name in needed if axes[name] is None}
        no_features = np.zeros((self.arm_count, 0, *particle_shape))
        return log_prior, means, Features(jnp.hstack([no_features, *by_arm]), shared)

    def compute_data_features(self, columns: Arrays) -> Arrays:
        """Compute the part of each row's likelihood that does not depend on the position."""
        stage = self._get_stages().compute_data_features
        features: Arrays = jax.vmap(lambda row: stage({name: value[None] for name, value in row.items()}))(columns)
        return features

    def compute_log_likelihood(self, arm_features: Array, shared_features: Arrays, data_features: Arrays) -> Array:
        """Return the log likelihood of one row. `arm_features` is its arm's row of `Features.by_arm`."""
        stage = self._get_stages().compute_log_likelihood
        inputs = shared_features | data_features
        shapes = {name: shape for name, shape in stage.get_input_shapes().items() if name not in inputs}
        if shapes:  # the gradient of a split is one concatenation, where that of slices is a sum of padded arrays
            parts = jax.lax.split(arm_features, [shape.size for shape in shapes.values()])
            inputs |= {name: part.reshape(shapes[name].shape) for name, part in zip(shapes, parts, strict=True)}
        return stage(inputs)

    def bind_log_density(self, segments: Rows) -> Callable[[Array], Array]:
        """Return the unnormalized log posterior as a function of a position.

        `segments` is the result of `Rows.group_into_segments`; it is ignored unless the graph is rowwise.
        """
        if not self.is_rowwise:
            return lambda position: (
                self.evaluate_parameters(position).log_prior + self.evaluate_rows(position, {}).log_likelihood.sum()
            )
        data_features = jax.vmap(self.compute_data_features)(segments.columns)

        def compute_log_density(position: Array) -> Array:
            log_prior, _, features = self.compute_features(position)

            def compute_segment(arm_features: Array, data: Arrays, repeats: Array) -> Array:
                compute_row = partial(self.compute_log_likelihood, arm_features, features.shared)
                return sum_weighted(jax.vmap(compute_row, axis_size=len(repeats))(data), repeats)

            arm_features = gather_rows(features.by_arm, segments.columns["arm"][:, 0])
            return log_prior + jax.vmap(compute_segment)(arm_features, data_features, segments.repeats).sum()

        return compute_log_density

    def _get_stages(self) -> LikelihoodStages:
        assert self.graph.stages is not None
        return self.graph.stages

    def _get_inputs(self, position: Array) -> Arrays:
        centering = {SHIFT: self.centering.shift, PRECISION: self.centering.precision}
        return self.settings | self.columns | centering | {POSITION: position}

    def _call_on_row(self, function: TracedFunction, position: Array, row: Arrays, key: Array = None) -> Any:
        columns = {name: value[None] for name, value in row.items()}
        outputs = function(self._get_inputs(position) | columns | {KEY: key})
        return jax.tree.map(lambda array: array[0] if array.shape[:1] == (1,) else array, outputs)


def gather_rows(array: Array, indices: Array) -> Array:
    """Index axis 0 with indices that are known to be valid, which saves XLA's bounds handling."""
    return array.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def sum_weighted(log_likelihoods: Array, repeats: Array) -> Array:
    """Sum log likelihoods times their multiplicities along axis 0. A padding row counts as 0, even if it is -inf."""
    return jnp.where(repeats > 0, repeats * log_likelihoods, 0).sum(axis=0)


def map_positions(function: Callable[..., Any], model: FlatModel, *arrays: Array) -> Any:
    """Evaluate `function(model, *items)` along axis 0 of `arrays`, and return NumPy arrays.

    `function` must be defined at module level, since its identity selects the compiled code.
    """
    cell_count = model.parameter_count + len(model.columns["arm"])
    block_size = int(np.clip(CELLS_PER_BLOCK // cell_count, 1, MAX_POSITIONS_PER_BLOCK))
    with jax.enable_x64():
        model = jax.device_put(model)
        return _map_blocks(partial(_map_positions, function, model), arrays, block_size, axis=0)


def evaluate_parameters(model: FlatModel, positions: Floats) -> ParameterValues:
    """Evaluate `positions`, of shape (..., parameter_count). Each result has the same leading axes."""
    flat = map_positions(FlatModel.evaluate_parameters, model, positions.reshape(-1, positions.shape[-1]))
    values: ParameterValues = jax.tree.map(lambda array: array.reshape(positions.shape[:-1] + array.shape[1:]), flat)
    return values


def evaluate_rows(model: FlatModel, positions: Floats, columns: Arrays) -> RowValues:
    """Evaluate each row at each position. Each result has the leading axes (position_count, row_count)."""
    values: RowValues = map_positions_and_rows(_evaluate_rows, model, positions, columns)
    return values


def compute_log_likelihoods(model: FlatModel, positions: Floats, columns: Arrays) -> Floats:
    """Return (position_count, row_count) log likelihoods, with the code that `evaluate_rows` compiles."""
    log_likelihoods: Floats = map_positions_and_rows(
        _evaluate_rows, model, positions, columns, select=lambda values: values.log_likelihood
    )
    return log_likelihoods


def sample_outcomes(
    model: FlatModel, positions: Floats, columns: Arrays, generator: np.random.Generator
) -> tuple[Arrays, Floats]:
    """Draw the outcome columns and the payoffs, each with the leading axes (position_count, row_count)."""
    drawn: tuple[Arrays, Floats] = map_positions_and_rows(_sample_outcomes, model, positions, columns, generator)
    return drawn


def map_positions_and_rows(
    function: Callable[..., Any],
    model: FlatModel,
    positions: Floats,
    columns: Arrays,
    generator: np.random.Generator | None = None,
    select: Callable[[Any], Any] = lambda outputs: outputs,
) -> Any:
    """Evaluate `function(model, position, keys, columns)` for every position, on blocks of rows."""
    row_count = len(columns["arm"])
    rows_per_block = ROWS_PER_BLOCK if model.is_rowwise else row_count
    positions_per_block = int(np.clip(CELLS_PER_BLOCK // rows_per_block, 1, POSITIONS_PER_ROW_BLOCK))
    key_shape = (positions_per_block, rows_per_block, 2)
    columns = {
        name: np.asarray(columns[name], example.dtype) if name in columns else example.repeat(row_count, axis=0)
        for name, example in (model.columns if model.is_rowwise else {"arm": model.columns["arm"]}).items()
    }

    def evaluate_block(block_positions: Array, block_columns: Arrays) -> Any:
        keys = None if generator is None else generator.integers(2**32, size=key_shape, dtype=np.uint32)
        return select(_map_row_block(function, device_model, block_positions, keys, block_columns))

    def evaluate_positions(block_positions: Array) -> Any:
        return _map_blocks(partial(evaluate_block, block_positions), (columns,), rows_per_block, axis=1)

    with jax.enable_x64():
        device_model = jax.device_put(model)
        return _map_blocks(evaluate_positions, (positions,), positions_per_block, axis=0)


def _map_blocks(function: Callable[..., Any], arguments: tuple[Any, ...], block_size: int, axis: int) -> Any:
    """Call `function` on padded blocks along axis 0 of the arguments, and concatenate the results along `axis`."""
    count = len(jax.tree.leaves(arguments)[0])
    results = []
    for start in range(0, count, block_size):
        indices = np.arange(start, start + block_size).clip(max=count - 1)
        results.append(function(*jax.tree.map(lambda array, indices=indices: array[indices], arguments)))
    unpadded = (slice(None),) * axis + (slice(count),)
    return jax.tree.map(lambda *blocks: np.concatenate(blocks, axis=axis)[unpadded], *results)


@partial(compile_function, static_argnums=0)
def _map_positions(function: Callable[..., Any], model: FlatModel, *arrays: Array) -> Any:
    return jax.vmap(partial(function, model))(*arrays)


@partial(compile_function, static_argnums=0)
def _map_row_block(function: Callable[..., Any], model: FlatModel, positions: Array, keys: Array, columns: Any) -> Any:
    return jax.vmap(lambda position, row_keys: function(model, position, row_keys, columns))(positions, keys)


def _evaluate_rows(model: FlatModel, position: Array, _keys: None, columns: Arrays) -> RowValues:
    return model.evaluate_rows(position, columns)


def _sample_outcomes(model: FlatModel, position: Array, keys: Array, columns: Arrays) -> tuple[Arrays, Array]:
    sample, payoffs = model.sample_outcomes(position, keys, columns)
    return sample.values, payoffs
