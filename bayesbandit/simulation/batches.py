"""The compiled batch loop, which draws each arm's count and reward sum for a whole batch at once.

The counts have the same distribution as in the step loop. It runs in float64, so they are exact.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp

from bayesbandit import policies
from bayesbandit._utils.typing import Array
from bayesbandit.numerics.backend import apply_optimization_barrier, one_hot
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.traced_random import TracedRandom
from bayesbandit.policies.base import IndexPolicy, Policy
from bayesbandit.policies.belief import Belief
from bayesbandit.posteriors.base import RewardModel
from bayesbandit.posteriors.batches import supports_batch_sampling, update_from_sampled_batch
from bayesbandit.posteriors.instances import BanditInstance
from bayesbandit.simulation.accumulators import BlockSummary, ChunkConstants, RunSums, summarize_rows
from bayesbandit.simulation.engine import Block, ChunkInput, LearnerState, LoopOptions, SimulationState
from bayesbandit.simulation.monitor import update_monitor

MIN_BATCH_SIZE = 500
"""Below this size, the step loop is about as fast."""


def supports_batch_loop(policy: Policy, model: RewardModel, instance: BanditInstance) -> bool:
    """Return whether the batch loop can simulate this combination. A user's subclass may override any step."""
    return type(policy) in _get_count_samplers() and supports_batch_sampling(model, instance)


def run_batches(
    policy: Policy,
    state: SimulationState,
    sums: RunSums,
    chunk: ChunkInput,
    constants: ChunkConstants,
    block: Block,
    *,
    options: LoopOptions,
    start: Belief | None,
) -> tuple[SimulationState, RunSums, BlockSummary]:
    """Simulate and accumulate `block.step_count` steps, in at most `options.capacity` batches."""
    instance = chunk.instance
    arm_count, lane_count = state.pull_counts.shape

    def run_batch(row: Array, carry: tuple[SimulationState, RunSums, BlockSummary]) -> Any:
        state, sums, summary = carry
        model: Any = state.learner.model
        offset = row * block.batch_size
        size = jnp.minimum(block.batch_size, block.step_count - offset)
        step = block.start + offset
        belief = Belief(model, block.t + offset, block.horizon, block.remaining - offset, minimize=options.minimize)
        counts = _get_count_samplers()[type(policy)](policy, belief, size, TracedRandom(chunk.policy_key, step))
        is_active = jnp.arange(lane_count) < constants.run_count
        monitor = state.monitor
        counts *= is_active if monitor is None else is_active & monitor.is_running
        model, statistics = update_from_sampled_batch(model, instance, counts, TracedRandom(chunk.reward_key, step))
        if monitor is not None:
            monitor = update_monitor(monitor, model, statistics, instance.means, step + size, minimize=options.minimize)
        pull_counts = state.pull_counts + counts.astype(jnp.int32)

        reward = statistics.total.sum(axis=0)
        squares = statistics.squared_deviations + counts * (statistics.mean - constants.origin) ** 2
        sums = RunSums(
            sums.regret + (counts * constants.gaps).sum(axis=0),
            sums.reward + reward,
            sums.totals + statistics.total,
            None if sums.squares is None else sums.squares + squares,
            None,
        )
        optimal_pulls = (counts * (constants.gaps == 0)).sum(axis=0)
        summary = BlockSummary(
            summary.curves.at[row].set(summarize_rows(sums.regret, reward, optimal_pulls, constants.run_count)),
            summary.pull_counts.at[row].set(counts.sum(axis=1)),
        )
        return SimulationState(LearnerState(model, None), pull_counts, None, monitor, None), sums, summary

    summary = BlockSummary(jnp.zeros((options.capacity, 4)), jnp.zeros((options.capacity, arm_count)))
    output: tuple[SimulationState, RunSums, BlockSummary]
    output = jax.lax.fori_loop(0, -(-block.step_count // block.batch_size), run_batch, (state, sums, summary))
    return output


def _sample_multinomial_counts(policy: Policy, belief: Belief, size: Array, random: Random) -> Array:
    """Draw the counts of a policy that ignores pending choices, by binomial splits down a binary tree of the arms."""
    probabilities = policy.probabilities(belief)
    arm_count, lane_count = probabilities.shape
    depth = (arm_count - 1).bit_length()
    probabilities = jnp.pad(probabilities, ((0, 2**depth - arm_count), (0, 0)))
    counts = jnp.full((1, lane_count), size, float)
    for level in range(depth):
        halves = probabilities.reshape(2**level, 2, -1, lane_count).sum(axis=2)
        left_probabilities = halves[:, 0] / jnp.maximum(halves.sum(axis=1), 1e-300)
        left_counts = apply_optimization_barrier(random.binomial(counts, left_probabilities))
        counts = jnp.stack([left_counts, counts - left_counts], axis=1).reshape(-1, lane_count)
    return counts[:arm_count]


def _allocate_index_counts(policy: IndexPolicy, belief: Belief, size: Array, random: Random) -> Array:
    """Find the counts of an index that decreases with the arm's own pending choices, in O(K log size) rounds.

    With `n * K` choices left, the arm whose index is highest after `n - 1` more of its own gets at least `n` of them.
    """

    def allocate(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        counts, remaining = carry
        increment = -(-remaining // len(counts))
        arm = policy.select(belief.replace(pending=counts + (increment - 1)), TracedRandom(key, remaining))
        return counts + increment * one_hot(arm, counts), remaining - increment

    key = (random.uniform((2, belief.pulls.shape[1])) * 2.0**32).astype(jnp.uint32)
    return jax.lax.while_loop(lambda carry: carry[1] > 0, allocate, (jnp.zeros_like(belief.pulls), size))[0]


@cache
def _get_count_samplers() -> dict[type[Policy], Callable[[Any, Belief, Array, Random], Array]]:
    """Return the sampler of each supported policy. The first call imports the solvers, and with them Numba."""
    return {
        policies.DecayingEpsilonGreedy: _sample_multinomial_counts,
        policies.EpsilonGreedy: _sample_multinomial_counts,
        policies.Gittins: _allocate_index_counts,
        policies.Greedy: _sample_multinomial_counts,
        policies.ProbabilityMatching: _sample_multinomial_counts,
        policies.Softmax: _sample_multinomial_counts,
        policies.TemperedThompson: _sample_multinomial_counts,
        policies.Thompson: _sample_multinomial_counts,
        policies.TopTwoThompson: _sample_multinomial_counts,
        policies.Uniform: _sample_multinomial_counts,
    }
