"""Operations on a fit's particles that run on the host, in NumPy."""

from dataclasses import replace

import jax
import numpy as np

from bayesbandit._utils.typing import Array, Floats
from bayesbandit.inference.marginals import SIMULATED_PARTICLES, compute_knots
from bayesbandit.inference.model import FlatModel
from bayesbandit.inference.model_checks import make_support_error
from bayesbandit.inference.rows import Rows
from bayesbandit.inference.smc import ObservationBuffer, ParticleState, update_single_run
from bayesbandit.numerics.pytree import broadcast_runs
from bayesbandit.numerics.quadrature import BestArmStatistics
from bayesbandit.numerics.random import Random, compute_argmax_probabilities
from bayesbandit.numerics.resampling import invert_cdf, resample_systematic

ROWS_PER_UPDATE = 4
MCSE_BATCH_COUNT = 40
GOLDEN_RATIO = (5**0.5 - 1) / 2


def update_particles(
    model: FlatModel, particles: ParticleState, buffer: ObservationBuffer, rows: Rows, arms: tuple[str, ...]
) -> tuple[ParticleState, ObservationBuffer]:
    """Condition on `rows`, block by block. The buffer must have the capacity for them."""
    blocks = rows.columns["arm"] % len(particles.weights)
    for block in np.unique(blocks):
        own = np.flatnonzero(blocks == block)
        for indices in np.array_split(own, -(-len(own) // ROWS_PER_UPDATE)):
            with jax.enable_x64():
                updated = update_single_run(model, particles, buffer, rows.take(indices).pad(ROWS_PER_UPDATE))
            particles, buffer, is_possible = jax.tree.map(np.asarray, updated)
            if not is_possible.all():
                raise make_support_error(model, rows.take(indices[is_possible.argmin()]), arms)
    return particles, buffer


def copy_arms(model: FlatModel, particles: ParticleState, sources: Array) -> tuple[FlatModel, ParticleState]:
    """Give each independent arm the particles and the centering of the arm at its index in `sources`."""
    blocks = model.get_block_indices(model.arm_count)
    indices = np.empty(model.parameter_count, int)
    indices[blocks] = blocks[sources]
    means, weights, step_sizes = (array[sources] for array in particles[1:4])
    centering = jax.tree.map(lambda array: array[indices], model.centering)
    copied = ParticleState(particles.positions[indices], means, weights, step_sizes, particles.seed)
    return replace(model, centering=centering), copied


def gather_particles(model: FlatModel, particles: ParticleState, chosen: Array) -> tuple[Floats, Floats]:
    """Return the positions and means that take, from each block, its row of `chosen`, of shape (block_count, ...)."""
    positions = np.empty((model.parameter_count, *chosen.shape[1:]))
    for indices, own in zip(model.get_block_indices(len(chosen)), chosen, strict=True):
        positions[indices] = particles.positions[indices][:, own]
    arms = np.arange(model.arm_count).reshape((-1,) + (1,) * (chosen.ndim - 1))
    return positions, particles.means[arms, chosen]


def choose_particles(particles: ParticleState, count: int, random: Random) -> Array:
    """Draw (block_count, count) particle indices by their weights."""
    levels = random.uniform((len(particles.weights), count))
    return np.array([invert_cdf(*pair) for pair in zip(particles.weights, levels, strict=True)])


def select_simulation_particles(
    model: FlatModel, particles: ParticleState, run_count: int, random: Random
) -> ParticleState:
    """Give each run `SIMULATED_PARTICLES` particles, stratified by each block's mean."""
    chosen = []
    for weights, means in zip(particles.weights, particles.means, strict=False):
        order = means.argsort()
        offsets = random.uniform((SIMULATED_PARTICLES, run_count))
        chosen.append(order[resample_systematic(weights[order], SIMULATED_PARTICLES, offsets)])
    positions, means = gather_particles(model, particles, np.array(chosen))
    with jax.enable_x64():
        shapes = jax.eval_shape(FlatModel.compute_features, model, positions[:, 0, 0])[2]
    return ParticleState(
        positions,
        means,
        np.full(np.shape(chosen), 1 / SIMULATED_PARTICLES),
        broadcast_runs(particles.step_sizes, run_count),
        (random.uniform((run_count,)) * 2.0**63).astype(np.uint64),
        jax.tree.map(lambda feature: np.zeros(feature.shape + means.shape[1:]), shapes),
        compute_knots(means),
        has_features=np.zeros(run_count, bool),
    )


def resample_joint_draws(particles: ParticleState, arms: Array) -> Floats:
    """Return equally weighted joint draws of these arms' means, of shape (len(arms), particle_count)."""
    block_count, count = particles.weights.shape
    # Exchangeable arms hold the same particles. Rotating each block makes its draws independent of the others'.
    chosen = [
        np.roll(resample_systematic(particles.weights[block], count), int(block * GOLDEN_RATIO * count))
        for block in (arms if block_count > 1 else [0])
    ]
    return np.take_along_axis(particles.means[arms], np.array(chosen), axis=1)


def compare_draws(draws: Floats) -> BestArmStatistics:
    """Return each arm's share of the win and its gap, in each of the (K, draw_count) draws."""
    return BestArmStatistics(compute_argmax_probabilities(draws), draws.max(axis=0) - draws)


def compute_mcse(values: Floats) -> Floats:
    """Return the standard error of each row's mean, from the means of consecutive batches."""
    batch_means = np.array([batch.mean(axis=1) for batch in np.array_split(values, MCSE_BATCH_COUNT, axis=1)])
    return np.asarray(batch_means.std(axis=0, ddof=1) / MCSE_BATCH_COUNT**0.5)
