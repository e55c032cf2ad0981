"""Online updates by sequential Monte Carlo (Chopin 2002; Del Moral, Doucet and Jasra 2006).

New rows reweight the particles. Whenever the effective sample size would fall below a limit, their likelihood is
tempered: it is applied up to that point, and the particles are resampled and moved by Hamiltonian Monte Carlo.

Independent arms each have their own weights, and are moved alone. A *block* is such an arm, or else the whole model.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit._utils.typing import Array
from bayesbandit.inference.marginals import compute_knots
from bayesbandit.inference.model import Features, FlatModel, gather_rows, sum_weighted
from bayesbandit.inference.nuts_kernel import draw_uniform
from bayesbandit.inference.rows import Rows
from bayesbandit.inference.tracing import compile_function
from bayesbandit.numerics.resampling import resample_systematic

INITIAL_STEP_SIZE = 0.7
MAX_TEMPERING_STAGES = 300
ROWS_PER_CHUNK = 16
MIN_MERGE_WINDOW = 64
"""A new row is compared only with the first rows of the buffer, since a frequent row occurs early."""
MAX_MOVES = 12
MAX_LEAPFROG_STEPS = 24
TRAJECTORY_LENGTH = 1.3
MAX_ENERGY_ERROR = 12
"""A larger error of either sign is rejected: a diverging trajectory can end where rounding inflates the density."""
PARTICLES_PER_DENSE_PARAMETER = 8
SEED_INCREMENT = 0x9E3779B97F4A7C15 * 2**36 % 2**64
"""Skips 2**36 outputs of `draw_uniform`, more than one resampling and its moves use."""


class SmcConfig(NamedTuple):
    min_ess_fraction: float
    target_squared_jump_distance: float
    """Summed over the moves, in posterior variances, for every parameter. An independent draw is at 2."""


LIVE_CONFIG = SmcConfig(0.5, 3.0)
SIMULATION_CONFIG = SmcConfig(0.35, 0.6)
"""With few particles, further moves would not reduce the Monte Carlo error. Repeated stages move as live ones do."""


class ParticleState(NamedTuple):
    """Weighted particles. In the simulator, each array has a trailing axis of runs."""

    positions: Array
    """(parameter_count, particle_count)."""
    means: Array
    """(arm_count, particle_count)."""
    weights: Array
    """(block_count, particle_count); each row sums to 1."""
    step_sizes: Array
    """(block_count,): the latest leapfrog step, in posterior sds."""
    seed: Array
    """A uint64 for `draw_uniform`."""
    features: Features | None = None
    """With a trailing axis of particles. Only the simulator keeps them between updates, and likewise the knots."""
    knots: Array = None
    has_features: Array = np.True_
    """If False, `features` are placeholders. The next update computes them, with the code that it has for moves."""

    @classmethod
    def from_draws(cls, positions: Array, means: Array, block_count: int, seed: Array) -> ParticleState:
        """Build equally weighted particles from draws of shape (..., parameter_count) and (..., arm_count)."""
        positions, means = (np.ascontiguousarray(each.reshape(-1, each.shape[-1]).T) for each in (positions, means))
        weights = np.full((block_count, means.shape[1]), 1 / means.shape[1])
        return cls(positions, means, weights, np.full(block_count, INITIAL_STEP_SIZE), seed)


class ObservationBuffer(NamedTuple):
    """The rows so far, in arrays of fixed size."""

    rows: Rows
    row_count: Array

    @classmethod
    def allocate(cls, rows: Rows, spare_capacity: int) -> ObservationBuffer:
        """Merge `rows` into a buffer whose size is a power of 4, since each size compiles."""
        merged = rows.merge_duplicates()
        capacity = next(4**power for power in range(5, 32) if 4**power > merged.size + spare_capacity)
        padded = jax.tree.map(
            lambda column: np.concatenate(
                [column, np.zeros((capacity - merged.size, *column.shape[1:]), column.dtype)]
            ),
            merged,
        )
        return cls(padded, np.array(merged.size))


@partial(jax.jit, static_argnames="config")  # so that each simulated policy reuses the trace
def smc_update(
    model: FlatModel,
    state: ParticleState,
    buffer: ObservationBuffer,
    new_rows: Rows,
    config: SmcConfig = SIMULATION_CONFIG,
) -> tuple[ParticleState, ObservationBuffer, Array]:
    """Condition the particles on a few rows of one block. Every array has a trailing axis of runs.

    Returns
    -------
    state : ParticleState
    buffer : ObservationBuffer
    is_possible : boolean array of shape (row_count, run_count)
        Whether any particle allows each row. If one is impossible, the run's weights are unchanged.
    """
    weights, is_possible, is_degenerate = _map_runs(partial(_try_reweighting, config))(model, state, new_rows)

    def temper_next_run(carry: tuple[ParticleState, Array]) -> tuple[ParticleState, Array]:
        state, is_waiting = carry
        run = is_waiting.argmax()
        inputs = jax.tree.map(
            lambda array: jax.lax.dynamic_index_in_dim(array, run, -1, False), (model, state, buffer, new_rows)
        )
        state = jax.tree.map(
            lambda array, new: jax.lax.dynamic_update_index_in_dim(array, new, run, -1), state, _temper(config, *inputs)
        )
        return state, is_waiting & (jnp.arange(len(is_waiting)) != run)

    carry = state._replace(weights=weights), is_degenerate
    state = jax.lax.while_loop(lambda carry: carry[1].any(), temper_next_run, carry)[0]
    for index in range(new_rows.size):
        buffer = _map_runs(_append_row)(model, buffer, new_rows.take(index))
    return state, buffer, is_possible


@compile_function
def update_single_run(
    model: FlatModel, state: ParticleState, buffer: ObservationBuffer, new_rows: Rows
) -> tuple[ParticleState, ObservationBuffer, Array]:
    """Call `smc_update` on arrays that have no axis of runs."""
    state = state._replace(features=model.compute_features(state.positions)[2])
    batched = smc_update(*jax.tree.map(lambda array: array[..., None], (model, state, buffer, new_rows)), LIVE_CONFIG)
    state, buffer, is_possible = jax.tree.map(lambda array: array[..., 0], batched)
    return state._replace(features=None), buffer, is_possible


def reweight_particles(weights: Array, log_likelihoods: Array) -> tuple[Array, Array]:
    """Apply a likelihood to normalized weights, both of shape (particle_count,).

    Returns
    -------
    weights : array of shape (particle_count,)
    ess_fraction : float
        Effective sample size divided by `particle_count`; 0 if no particle is possible.
    """
    unnormalized = weights * jnp.exp(log_likelihoods - log_likelihoods.max())
    total = unnormalized.sum()
    return unnormalized / total, jnp.nan_to_num(total**2 / (unnormalized**2).sum() / len(weights))


def solve_tempering_increment(weights: Array, log_likelihoods: Array, limit: Array, min_ess_fraction: float) -> Array:
    """Return the largest exponent of the likelihood, up to `limit`, that keeps `min_ess_fraction`.

    It bisects the exponent's logarithm, since an outlier or a million repeats need exponents of 1e-6 and less.
    """

    def bisect(index: Array, log_share: Array) -> Array:
        candidate = jnp.minimum(log_share + 64 * 0.5**index, 0)
        ess_fraction = reweight_particles(weights, limit * jnp.exp(candidate) * log_likelihoods)[1]
        return jnp.where(ess_fraction >= min_ess_fraction, candidate, log_share)

    return limit * jnp.exp(jax.lax.fori_loop(0, 11, bisect, -64.0))


def _map_runs(function: Callable[..., Any]) -> Any:
    return jax.vmap(function, in_axes=-1, out_axes=-1)


def _get_block(state: ParticleState, arm: Array) -> Array:
    return arm if len(state.weights) > 1 else jnp.zeros_like(arm)


def _get_feature_indices(state: ParticleState, rows: Rows) -> Array:
    """Return each row's arm. The rows of an independent block share one arm, whose features are then read once."""
    return rows.columns["arm"][0] if len(state.weights) > 1 else rows.columns["arm"]


def _sum_log_likelihoods(model: FlatModel, row_features: Features, rows: Rows) -> tuple[Array, Array]:
    """Return each particle's log likelihood, and the (row_count, particle_count) terms."""
    data_features = model.compute_data_features(rows.columns)
    arm_axis = 0 if row_features.by_arm.ndim == 3 else None
    # With the particles in the inner map, they stay on the last axis, and no array is transposed.
    compute_row = jax.vmap(model.compute_log_likelihood, (-1, -1, None))
    terms = jax.vmap(compute_row, (arm_axis, None, 0), axis_size=rows.size)(*row_features, data_features)
    return sum_weighted(terms, rows.repeats[:, None]), terms


def _evaluate_new_rows(model: FlatModel, state: ParticleState, rows: Rows) -> tuple[Array, Array]:
    assert state.features is not None
    row_features = state.features._replace(by_arm=gather_rows(state.features.by_arm, _get_feature_indices(state, rows)))
    return _sum_log_likelihoods(model, row_features, rows)


def _try_reweighting(
    config: SmcConfig, model: FlatModel, state: ParticleState, new_rows: Rows
) -> tuple[Array, Array, Array]:
    """Return the weights, whether each row is possible, and whether the weights need tempering to be updated."""
    block = _get_block(state, new_rows.columns["arm"][0])
    log_likelihoods, terms = _evaluate_new_rows(model, state, new_rows)
    is_possible = jnp.isfinite(terms).any(axis=1)
    weights, ess_fraction = reweight_particles(gather_rows(state.weights, block), log_likelihoods)
    is_sufficient = (ess_fraction >= config.min_ess_fraction) & state.has_features
    is_updated = is_sufficient & (jnp.arange(len(state.weights)) == block)
    needs_tempering = (~is_sufficient & is_possible.all()) | ~state.has_features
    return jnp.where(is_updated[:, None], weights, state.weights), is_possible, needs_tempering


def _append_row(model: FlatModel, buffer: ObservationBuffer, row: Rows) -> ObservationBuffer:
    window = buffer.rows.take(slice(max(MIN_MERGE_WINDOW, 4 * model.arm_count)))
    is_equal = window.repeats > 0
    for name, column in window.columns.items():
        is_equal &= (column == row.columns[name]).reshape(window.size, -1).all(axis=1)
    index = jnp.where(is_equal, jnp.arange(window.size), buffer.row_count).min()
    columns = {name: column.at[index].set(row.columns[name]) for name, column in buffer.rows.columns.items()}
    rows = Rows(columns, buffer.rows.repeats.at[index].add(row.repeats))
    return ObservationBuffer(rows, buffer.row_count + ((index == buffer.row_count) & (row.repeats > 0)))


def _temper(
    config: SmcConfig, model: FlatModel, state: ParticleState, buffer: ObservationBuffer, new_rows: Rows
) -> ParticleState:
    """Apply the likelihood of `new_rows` in stages, for one run. The last stage has no move, so its features hold."""
    block = _get_block(state, new_rows.columns["arm"][0])
    indices = gather_rows(jnp.asarray(model.get_block_indices(len(state.weights))), block)
    rows = jax.tree.map(lambda new, old: jnp.concatenate([new, old]), new_rows, buffer.rows)
    is_in_block = (_get_block(state, np.arange(model.arm_count)) == block)[:, None]

    def list_row(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        row_indices, count = carry
        is_relevant = _get_block(state, rows.columns["arm"][index]) == block
        return row_indices.at[count].set(jnp.where(is_relevant, index, 0)), count + is_relevant

    row_indices = jnp.zeros(rows.size + ROWS_PER_CHUNK, int)
    row_indices, row_count = jax.lax.fori_loop(0, new_rows.size + buffer.row_count, list_row, (row_indices, 0))

    def embed(block_positions: Array) -> Array:
        return state.positions.at[indices].set(block_positions, mode="promise_in_bounds", unique_indices=True)

    def evaluate(block_positions: Array, inverse_temperature: Array) -> tuple[Array, Array]:
        """Return each particle's log density and its gradient, at a cost that follows the rows in use."""

        def compute_prior_and_features(values: Array) -> tuple[Array, Features]:
            return model.compute_features(embed(values))[::2]

        (log_prior, features), pull_back = jax.vjp(compute_prior_and_features, block_positions)

        def add_chunk(chunk_index: Array, carry: tuple[Array, Features]) -> tuple[Array, Features]:
            log_density, cotangent = carry
            start = chunk_index * ROWS_PER_CHUNK
            chosen = jax.lax.dynamic_slice_in_dim(row_indices, start, ROWS_PER_CHUNK)
            chunk = jax.tree.map(lambda column: gather_rows(column, chosen), rows)
            exponents = jnp.where(chosen < new_rows.size, inverse_temperature, 1)
            chunk = chunk._replace(repeats=chunk.repeats * exponents * (start + np.arange(ROWS_PER_CHUNK) < row_count))
            arms = _get_feature_indices(state, chunk)
            value, pull_back_rows = jax.vjp(
                lambda row_features: _sum_log_likelihoods(model, row_features, chunk)[0],
                features._replace(by_arm=gather_rows(features.by_arm, arms)),
            )
            (gradient,) = pull_back_rows(jnp.ones_like(value))
            by_arm = cotangent.by_arm.at[arms].add(gradient.by_arm, mode="promise_in_bounds")
            return log_density + value, Features(by_arm, jax.tree.map(jnp.add, cotangent.shared, gradient.shared))

        carry = log_prior, jax.tree.map(jnp.zeros_like, features)
        log_density, cotangent = jax.lax.fori_loop(0, -(-row_count // ROWS_PER_CHUNK), add_chunk, carry)
        return log_density, pull_back((jnp.ones_like(log_prior), cotangent))[0]

    def apply_stage(stage: _Stage) -> _Stage:
        _, means, features = model.compute_features(embed(stage.positions))
        log_likelihoods = _evaluate_new_rows(model, state._replace(features=features), new_rows)[0]
        log_likelihoods = jnp.where(jnp.isfinite(log_likelihoods).any(), log_likelihoods, 0)  # an impossible row
        remaining = 1 - stage.inverse_temperature
        increment = solve_tempering_increment(stage.weights, log_likelihoods, remaining, config.min_ess_fraction)
        increment = jnp.where(stage.count < MAX_TEMPERING_STAGES, increment, remaining)
        stage = stage._replace(
            means=jnp.where(is_in_block & (stage.count > 0), means, state.means),
            features=features,
            weights=reweight_particles(stage.weights, increment * log_likelihoods)[0],
            inverse_temperature=jnp.where(increment == remaining, 1, stage.inverse_temperature + increment),
            count=stage.count + 1,
        )
        moved: _Stage = jax.lax.cond(stage.inverse_temperature < 1, move_particles, lambda stage: stage, stage)
        return moved

    def move_particles(stage: _Stage) -> _Stage:
        distance = jnp.where(stage.count > 1, *(each.target_squared_jump_distance for each in (LIVE_CONFIG, config)))
        return _resample_move(stage, distance, lambda positions: evaluate(positions, stage.inverse_temperature))

    assert state.features is not None
    weights, step_size = (gather_rows(array, block) for array in (state.weights, state.step_sizes))
    stage = _Stage(gather_rows(state.positions, indices), state.means, state.features, weights, step_size, state.seed)
    stage = jax.lax.while_loop(lambda stage: stage.inverse_temperature < 1, apply_stage, stage)
    return ParticleState(
        embed(stage.positions),
        stage.means,
        jax.lax.dynamic_update_index_in_dim(state.weights, stage.weights, block, 0),
        jax.lax.dynamic_update_index_in_dim(state.step_sizes, stage.step_size, block, 0),
        stage.seed,
        stage.features,
        None if state.knots is None else compute_knots(stage.means),
        jnp.array(True),
    )


class _Stage(NamedTuple):
    """The state of one block during tempering."""

    positions: Array
    means: Array
    features: Features
    weights: Array
    step_size: Array
    seed: Array
    inverse_temperature: Array = 0.0
    count: Array = 0


def _resample_move(stage: _Stage, target_distance: Array, evaluate: Callable[[Array], tuple[Array, Array]]) -> _Stage:
    """Resample a block, and move its particles until their mean squared jumps add up to `target_distance`."""
    size, particle_count = stage.positions.shape
    centered = stage.positions - (stage.positions * stage.weights).sum(axis=1, keepdims=True)
    variances = (centered**2 * stage.weights).sum(axis=1) + 1e-24
    is_dense = 1 < size <= particle_count // PARTICLES_PER_DENSE_PARAMETER
    if is_dense:
        shrinkage = size / (size + particle_count / PARTICLES_PER_DENSE_PARAMETER)
        covariance = (1 - shrinkage) * (centered * stage.weights) @ centered.T + shrinkage * jnp.diag(variances)
        factor = jax.lax.linalg.cholesky(covariance, symmetrize_input=False)

    def apply_factor(vectors: Array, *, transpose: bool = False) -> Array:
        if is_dense:
            return (factor.T if transpose else factor) @ vectors
        return jnp.sqrt(variances)[:, None] * vectors

    def move(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        start, step_size, squared_distances, move_count = carry
        first_counter = 1 + move_count * (size + 2) * particle_count + jnp.arange(particle_count)
        uniform_draws = draw_uniform(stage.seed, first_counter)
        steps = step_size * (0.5 + draw_uniform(stage.seed, first_counter + particle_count))
        counters = first_counter + (2 + jnp.arange(size)[:, None]) * particle_count
        # Single precision halves the cost, and truncates the normal distribution only past 5 sds.
        levels = (2 * draw_uniform(stage.seed, counters) - 1).astype(np.float32) * (1 - 2.0**-23)
        initial_momenta = 2**0.5 * jax.lax.erf_inv(levels).astype(float)
        step_count = jnp.minimum(jnp.ceil(TRAJECTORY_LENGTH / step_size), MAX_LEAPFROG_STEPS).astype(int)

        def leapfrog(index: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            """The first gradient is in the loop too, so that the model compiles once."""
            positions, momenta, log_ratios = carry
            log_density, gradient = evaluate(positions)
            is_last = index == step_count
            momenta += jnp.where((index == 0) | is_last, 0.5, 1) * steps * apply_factor(gradient, transpose=True)
            log_ratios += jnp.where(index == 0, -log_density, jnp.where(is_last, log_density, 0))
            return jnp.where(is_last, positions, positions + steps * apply_factor(momenta)), momenta, log_ratios

        carry = start, initial_momenta, (initial_momenta**2).sum(axis=0) / 2
        end, momenta, log_ratios = jax.lax.fori_loop(0, step_count + 1, leapfrog, carry)
        log_ratios -= (momenta**2).sum(axis=0) / 2
        is_accepted = (jnp.log(uniform_draws) < log_ratios) & (jnp.abs(log_ratios) < MAX_ENERGY_ERROR)
        end = jnp.where(is_accepted, end, start)
        step_size = jnp.minimum(step_size * jnp.exp(1.5 * (is_accepted.mean() - 0.8)), TRAJECTORY_LENGTH)
        return end, step_size, squared_distances + ((end - start) ** 2).mean(axis=1) / variances, move_count + 1

    def is_correlated(carry: tuple[Array, ...]) -> Array:
        return (carry[2].min() < target_distance) & (carry[3] < MAX_MOVES)

    offset = draw_uniform(stage.seed, 0)
    resampled = stage.positions[:, resample_systematic(stage.weights, particle_count, offset)]
    carry = resampled, stage.step_size, jnp.zeros(size), jnp.array(0)
    positions, step_size, *_ = jax.lax.while_loop(is_correlated, move, carry)
    weights = jnp.full(particle_count, 1 / particle_count)
    seed = stage.seed + np.uint64(SEED_INCREMENT)
    return stage._replace(positions=positions, weights=weights, step_size=step_size, seed=seed)
