"""The compiled step loop: one block of steps for one chunk of runs. It depends on no family and no policy.

Runs lie along the last axis of every array, where they fill the vector lanes.
"""

from functools import partial
from typing import Any, NamedTuple, Protocol, cast, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit._utils.typing import Array
from bayesbandit._utils.validation import get_objective_sign
from bayesbandit.numerics.backend import apply_optimization_barrier, gather_by_arm, one_hot, reduce_max
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.traced_random import TracedRandom
from bayesbandit.policies.base import Feedback, Policy
from bayesbandit.policies.belief import Belief, PolicyState
from bayesbandit.posteriors.base import Posterior, RewardModel
from bayesbandit.posteriors.capabilities import condition_on_features
from bayesbandit.posteriors.instances import BanditInstance
from bayesbandit.posteriors.observations import SufficientStatistics
from bayesbandit.simulation.columns import pull_and_update
from bayesbandit.simulation.monitor import Monitor, update_monitor

NO_ARM = -1
"""Recorded for a run that has stopped."""
ARM_KEY_STRIDE = np.uint32(0x9E3779B9)


@runtime_checkable
class SupportsTransitions(Protocol):
    """A non-stationary instance of Markov arms, whose state is observed and held by the model."""

    def sample_transition(self, bandit: object, arm: Array, random: Random) -> tuple[RewardModel, Array]:
        """Return the model in its next state, and the rewards of shape (runs,). JAX-traceable."""


class ChunkInput(NamedTuple):
    """The inputs that are constant during a chunk and common to all policies. A key has shape (2, runs)."""

    instance: BanditInstance
    policy_key: Array
    reward_key: Array


class Block(NamedTuple):
    """A range of steps, with the belief's `t`, `horizon` and `remaining` at its first step."""

    start: Array
    step_count: Array
    batch_size: Array
    t: Array
    horizon: Array
    remaining: Array


class LoopOptions(NamedTuple):
    """The compile-time settings of a loop."""

    minimize: bool
    capacity: int
    """Number of rows in the outputs of a block."""


class PolicyGroup(NamedTuple):
    """Stateless, batched policies that share one compiled loop, in which `members[selected]` chooses the arms."""

    members: tuple[Policy, ...]
    selected: Array


class LearnerState(NamedTuple):
    """Everything that is learned from the rewards."""

    model: RewardModel
    policy_state: PolicyState | None


class DelayState(NamedTuple):
    """What the policy sees while the rewards of a batch are withheld."""

    learner: LearnerState
    pending: Array


class SimulationState(NamedTuple):
    learner: LearnerState
    pull_counts: Array
    """Integers of shape (K, runs)."""
    delay: DelayState | None
    monitor: Monitor | None
    true_means: Array
    """Shape (K, runs) for a non-stationary instance, and otherwise None."""


class StepRecords(NamedTuple):
    """The choices of a block, in arrays of shape (capacity, runs)."""

    arms: Array
    rewards: Array
    gaps: Array
    """None unless the instance is non-stationary."""


def run_steps(
    policies: Policy | PolicyGroup,
    state: SimulationState,
    chunk: ChunkInput,
    block: Block,
    *,
    options: LoopOptions,
    start: Belief | None,
) -> tuple[SimulationState, StepRecords]:
    """Simulate `block.step_count` steps, and return the new state and every choice."""
    sign = get_objective_sign(options.minimize)
    run_count = state.pull_counts.shape[1]

    def select_arm(
        policy: Policy,
        row: Array,
        t: Array,
        posterior: Posterior,
        policy_state: PolicyState | None,
        pending: Array,
        key: Array,
    ) -> tuple[Array, Array]:
        remaining = block.remaining - row
        belief = Belief(posterior, t, block.horizon, remaining, None, options.minimize, pending, policy_state)
        belief = belief.replace(start=start)
        arm = policy.select(belief, TracedRandom(key, block.start + row)).astype(jnp.int32)
        return arm, gather_by_arm(policy.probabilities(belief), arm) if policy.requires_probability else None

    def select_arms(*arguments: Any) -> Any:
        if isinstance(policies, PolicyGroup):
            branches = [partial(select_arm, member, *arguments) for member in policies.members]
            return jax.lax.switch(policies.selected, branches)
        select = partial(select_arm, policies)
        return (select if policies.batched else jax.vmap(select, in_axes=(None, None, -1, -1, -1, -1)))(*arguments)

    def run_step(row: Array, carry: tuple[SimulationState, StepRecords]) -> tuple[SimulationState, StepRecords]:
        (learner, pull_counts, delay, monitor, true_means), records = carry
        step = block.start + row
        instance = chunk.instance
        features = None
        if instance.is_nonstationary:
            reward_rng = TracedRandom(chunk.reward_key, step)
            instance, features = instance.replace(means=true_means).advance(step, reward_rng)

        t = block.t + row
        visible = learner
        pending = None
        if delay is not None:
            steps_waited = step % block.batch_size
            visible = jax.tree.map(lambda old, new: jnp.where(steps_waited, old, new), delay.learner, learner)
            t -= steps_waited
            pending = jnp.where(steps_waited, delay.pending, 0)
        posterior = condition_on_features(visible.model, features)
        arm, probability = select_arms(row, t, posterior, visible.policy_state, pending, chunk.policy_key)
        arm = apply_optimization_barrier(arm)

        if not instance.is_nonstationary:
            reward_rng = _create_pull_rng(chunk.reward_key, arm, gather_by_arm(pull_counts, arm))
        if isinstance(instance, SupportsTransitions):
            model, reward = instance.sample_transition(learner.model, arm, reward_rng)
            instance = instance.replace(means=cast(Posterior, learner.model).mean())
        else:
            model, reward = pull_and_update(learner.model, instance, arm, features, reward_rng)
        policy_state = learner.policy_state
        if policy_state is not None:
            assert isinstance(policies, Policy)
            update_states = policies.update_state if policies.batched else jax.vmap(policies.update_state, -1, -1)
            policy_state = update_states(policy_state, Feedback(arm, sign * reward, probability))
        if delay is not None:
            delay = DelayState(visible, pending + one_hot(arm, pending))

        # A run that has stopped stays in its vector lane, and is excluded from the records.
        if monitor is not None:
            arm = jnp.where(monitor.is_running, arm, NO_ARM)
            is_pulled = one_hot(arm, model.pulls)
            statistics = SufficientStatistics(is_pulled, is_pulled * reward, reward, 0.0)
            monitor = update_monitor(monitor, model, statistics, instance.means, step + 1, minimize=options.minimize)
        gap = None
        if instance.is_nonstationary:
            true_means = instance.means
            gap = reduce_max(sign * true_means) - gather_by_arm(sign * true_means, arm)
        pull_counts += one_hot(arm, pull_counts)
        records = jax.tree.map(
            lambda array, values: jax.lax.dynamic_update_index_in_dim(array, values.astype(array.dtype), row, 0),
            records,
            StepRecords(arm, reward, gap),
        )
        return SimulationState(LearnerState(model, policy_state), pull_counts, delay, monitor, true_means), records

    zeros = jnp.zeros((options.capacity, run_count))
    records = StepRecords(zeros.astype(jnp.int32), zeros, zeros if chunk.instance.is_nonstationary else None)
    output: tuple[SimulationState, StepRecords] = jax.lax.fori_loop(0, block.step_count, run_step, (state, records))
    return output


def _create_pull_rng(key: Array, arm: Array, pull_count: Array) -> TracedRandom:
    """Key the stream by arm and pull, so that the n-th pull of an arm has the same reward under every policy."""
    return TracedRandom(jnp.stack([key[0], key[1] + ARM_KEY_STRIDE * arm.astype(jnp.uint32)]), pull_count)
