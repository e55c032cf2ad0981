"""The runs of one policy, divided into chunks. Each has its own random stream, so their order does not matter."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import jax
import numpy as np

from bayesbandit._utils.typing import Array, Floats
from bayesbandit.envs.base import Environment
from bayesbandit.errors import InputError
from bayesbandit.numerics.pytree import broadcast_runs, cast_floats
from bayesbandit.numerics.random import SeededRandom, compute_argmax_probabilities
from bayesbandit.policies.base import Policy
from bayesbandit.policies.belief import Belief
from bayesbandit.posteriors.base import Posterior, requires_context
from bayesbandit.posteriors.capabilities import (
    SupportsSimulationState,
    estimate_state_size,
    fits_float32,
    has_surrogate,
    init_simulation_state,
)
from bayesbandit.posteriors.instances import BanditInstance, BernoulliInstance
from bayesbandit.simulation.accumulators import (
    TILE_ROWS,
    BlockSummary,
    ChunkConstants,
    CurveAccumulator,
    RunSums,
    accumulate_steps,
)
from bayesbandit.simulation.batches import MIN_BATCH_SIZE, run_batches, supports_batch_loop
from bayesbandit.simulation.compilation import (
    HOISTING_PASSES,
    KERNEL_THREADING_PASS,
    SUM_SPLITTING_PASS,
    CompiledLoop,
    CompilerSettings,
    compile_reduction,
)
from bayesbandit.simulation.engine import (
    NO_ARM,
    Block,
    ChunkInput,
    DelayState,
    LearnerState,
    LoopOptions,
    PolicyGroup,
    SimulationState,
    run_steps,
)
from bayesbandit.simulation.monitor import init_monitor
from bayesbandit.simulation.results import Traces
from bayesbandit.stopping import StoppingRule

MAX_BLOCK_ROWS = 1024
MAX_SINGLE_RUN_BLOCK_ROWS = 8192  # for a chunk of one run, whose time the overhead of each block would dominate
BATCHES_PER_BLOCK = 32
MAX_UNOPTIMIZED_STEPS = 2000  # up to here, the time of a fit is nearly all compilation


class DeviceLimits(NamedTuple):
    chunk_sizes: tuple[int, ...]
    """The allowed numbers of runs in a chunk. They are few, because each needs a compilation."""
    state_elements: int
    """State size times runs: on a CPU, what stays in the cache; on a GPU, what keeps it occupied."""
    block_elements: int
    """State size times runs times steps, between two checks for progress and interruption."""
    min_chunk_count: int
    """The largest size is used only if it gives this many chunks, so that several cores have work."""


CPU_LIMITS = DeviceLimits((1, 16, 64, 256, 1024), 2**14, 2**22, 4)
GPU_LIMITS = DeviceLimits((1, 16, 256, 4096, 16_384, 65_536, 262_144), 2**23, 2**31, 1)


def select_chunk_size(limits: DeviceLimits, state_size: int, run_count: int) -> int:
    """Return the number of runs in a chunk, which never depends on the number of cores or workers."""
    fitting_runs = limits.state_elements // state_size
    # Fewer than 16 runs waste the vector lanes, unless one run is large enough to fill them.
    max_size = min(max(fitting_runs, 16) if fitting_runs > 4 else 1, 2 * run_count + 8)
    if run_count < limits.min_chunk_count * limits.chunk_sizes[-1]:
        max_size = min(max_size, limits.chunk_sizes[-2])
    return max(size for size in limits.chunk_sizes if size <= max_size)


class ChunkResult(NamedTuple):
    curves: CurveAccumulator
    by_run: dict[str, Array]
    """Arrays of shape (runs,) or (K, runs), named as in `PolicyResult` and `StopRecord`."""
    traces: Traces


@dataclass(frozen=True)
class SimulationConfig:
    """Everything that determines the runs of one prepared policy. It is sent to remote workers."""

    policy: Policy
    env: Environment
    start: Belief
    rules: tuple[StoppingRule, ...]
    horizon: int
    run_count: int
    discount: float
    trace_count: int
    seed: np.random.SeedSequence
    limits: DeviceLimits
    chunk_size: int
    group: PolicyGroup | None = None
    """The policies, `policy` among them, that share one compiled loop."""

    @property
    def chunks(self) -> range:
        return range(-(-self.run_count // self.chunk_size))

    @cached_property
    def first_instance(self) -> BanditInstance:
        return self.sample_chunk_input(0).instance

    @cached_property
    def steps_per_row(self) -> int:
        """The batch size if the batch loop applies, and 1 for the step loop."""
        batch_size = self.start.batch_size
        is_order_irrelevant = self.discount == 1 and not self.trace_count
        is_eligible = batch_size >= MIN_BATCH_SIZE and is_order_irrelevant
        return (
            batch_size
            if is_eligible and supports_batch_loop(self.policy, self.start.posterior, self.first_instance)
            else 1
        )

    @cached_property
    def dtype(self) -> type[np.floating]:
        has_reward_rule = any(rule.requires_rewards for rule in self.rules)
        if self.steps_per_row > 1 or has_reward_rule or self.first_instance.requires_float64:
            return np.float64
        magnitude = self.first_instance.estimate_reward_magnitude()
        return np.float32 if fits_float32(self.start.posterior, self.horizon, magnitude) else np.float64

    @property
    def compiler_settings(self) -> CompilerSettings:
        """The passes of LLVM's default level gain nothing on a fit or in the batch loop."""
        if has_surrogate(self.start.posterior):
            disabled_passes = SUM_SPLITTING_PASS, KERNEL_THREADING_PASS
            if self.run_count * self.horizon <= MAX_UNOPTIMIZED_STEPS:
                return CompilerSettings(0, disabled_passes + HOISTING_PASSES)
            return CompilerSettings(1, disabled_passes)
        return CompilerSettings(optimization_level=1 if self.steps_per_row > 1 else None)

    def sample_chunk_input(self, chunk: int) -> ChunkInput:
        """Draw a full chunk's instances and keys, which are the same for every policy."""
        random = self.create_rng(chunk)
        instance = self.env.sample_instances(self.chunk_size, random)
        return ChunkInput(instance, *random.generator.integers(2**32, size=(2, 2, self.chunk_size), dtype=np.uint32))

    def create_rng(self, *stream: int) -> SeededRandom:
        return SeededRandom(np.random.SeedSequence(self.seed.entropy, spawn_key=stream))


class ChunkRunner:
    """Simulates the chunks of one `SimulationConfig`, with the policy's tables on the device. It is thread-safe."""

    def __init__(self, config: SimulationConfig) -> None:
        self._config = config
        prior = config.start.posterior
        self._policy = _copy_to_device(cast_floats(config.group or config.policy, config.dtype), config.dtype)
        self._is_batched = config.steps_per_row > 1
        tile_count = config.limits.block_elements // (
            max(estimate_state_size(prior), 16) * config.chunk_size * TILE_ROWS
        )
        max_rows = MAX_BLOCK_ROWS if config.chunk_size > 1 else MAX_SINGLE_RUN_BLOCK_ROWS
        self._capacity = BATCHES_PER_BLOCK if self._is_batched else min(max(tile_count, 1) * TILE_ROWS, max_rows)
        self._loop = CompiledLoop(
            run_batches if self._is_batched else run_steps,
            LoopOptions(config.start.minimize, self._capacity),
            config.start,
            config.compiler_settings,
        )
        self._accumulate = compile_reduction(accumulate_steps, config.compiler_settings.optimization_level)

    def run_chunk(self, chunk: int, report_progress: Callable[[int], object]) -> ChunkResult:
        """Simulate one chunk, and pass `report_progress` the number of steps after each block."""
        config = self._config
        first_run = chunk * config.chunk_size
        run_count = min(config.chunk_size, config.run_count - first_run)
        chunk_input = config.sample_chunk_input(chunk)
        instance = chunk_input.instance
        means = np.asarray(instance.means, float)
        constants = ChunkConstants(
            self._compute_gaps(means), means[0], np.int32(run_count), np.float64(config.discount)
        )
        zeros = np.zeros(means.shape)
        squares = None if instance.kind == BernoulliInstance.kind else zeros
        gap_sums = zeros if instance.is_nonstationary else None
        reward_bounds = np.full((2, config.chunk_size), -np.inf) if config.policy.has_bounded_rewards else None
        sums = RunSums(zeros[0], zeros[0], zeros, squares, gap_sums, reward_bounds)
        curves = CurveAccumulator(config.horizon, config.steps_per_row, len(means), run_count)
        trace_shape = (min(max(config.trace_count - first_run, 0), run_count), config.horizon)
        traces = Traces(np.full(trace_shape, NO_ARM, np.int32), np.full(trace_shape, np.nan))
        chunk_input = cast_floats(chunk_input, config.dtype)
        state = self._init_state(chunk, chunk_input.instance)
        block_size = self._capacity * config.steps_per_row
        if block_size < config.horizon:  # otherwise every block would transfer them again
            chunk_input = _copy_to_device(chunk_input, config.dtype)
            constants = _copy_to_device(constants, np.float64)

        for start in range(0, config.horizon, block_size):
            step_count = min(block_size, config.horizon - start)
            integers = np.array([start, step_count, config.start.batch_size], np.int32)
            clock = np.array([config.start.t + start, config.horizon, config.horizon - start], config.dtype)
            block = Block(*integers, *clock)
            if self._is_batched:
                with jax.enable_x64():
                    state, sums, summary = self._loop(self._policy, state, sums, chunk_input, constants, block)
            else:
                state, sums, summary = self._run_steps(state, sums, chunk_input, constants, block, traces)
            summary = _copy_to_host(summary)
            stop_steps = config.horizon if state.monitor is None else np.asarray(state.monitor.record.stop_step)
            expected_pulls = np.broadcast_to(np.clip(stop_steps - start, 0, step_count), config.chunk_size)[:run_count]
            if summary.pull_counts.sum() != expected_pulls.sum():
                raise InputError(
                    f"{type(config.policy).__name__} chose none of the {len(means)} arms. Is its rule NaN?"
                )
            curves.record_block(start, step_count, summary)
            if state.monitor is not None and (np.asarray(state.monitor.record.rule_index)[:run_count] >= 0).all():
                curves.extend_regret(start + step_count)
                report_progress((config.horizon - start) * run_count)
                break
            report_progress(step_count * run_count)
        by_run = self._compute_run_metrics(state, _copy_to_host(sums), means, np.asarray(constants.gaps))
        return ChunkResult(curves, {name: array[..., :run_count] for name, array in by_run.items()}, traces)

    def _run_steps(
        self,
        state: SimulationState,
        sums: RunSums,
        chunk_input: ChunkInput,
        constants: ChunkConstants,
        block: Block,
        traces: Traces,
    ) -> tuple[SimulationState, RunSums, BlockSummary]:
        """Simulate, accumulate and validate one block, and write its part of `traces`."""
        with jax.enable_x64(self._config.dtype is np.float64):
            state, records = self._loop(self._policy, state, chunk_input, block)
        with jax.enable_x64():
            sums, summary = self._accumulate(sums, records, constants, block.start, block.step_count)
            if trace_count := len(traces.arms):
                steps = slice(block.start, block.start + block.step_count)
                arms, rewards = (np.asarray(array[:, :trace_count])[: block.step_count].T for array in records[:2])
                traces.arms[:, steps] = arms
                traces.rewards[:, steps] = np.where(arms == NO_ARM, np.nan, rewards)
        if sums.reward_bounds is not None:
            max_reward, max_negated_reward = np.asarray(sums.reward_bounds).max(axis=1)
            self._config.policy.validate_rewards(np.array([-max_negated_reward, max_reward]))
        return state, sums, summary

    @cached_property
    def _shared_learner(self) -> LearnerState:
        return _copy_to_device(self._init_learner(0), self._config.dtype)

    def _init_learner(self, chunk: int) -> LearnerState:
        config = self._config
        start = config.start
        model = init_simulation_state(start.posterior, config.chunk_size, config.horizon, config.create_rng(chunk, 1))
        return cast_floats(
            LearnerState(model, broadcast_runs(config.policy.init_state(start), config.chunk_size)), config.dtype
        )

    def _init_state(self, chunk: int, instance: BanditInstance) -> SimulationState:
        config = self._config
        start = config.start
        is_random = isinstance(start.posterior, SupportsSimulationState)
        learner = self._init_learner(chunk) if is_random else self._shared_learner
        shape = instance.means.shape
        delay = None
        if start.batch_size > 1 and not self._is_batched:
            delay = DelayState(learner, np.zeros(shape, config.dtype))
        monitor = None
        if config.rules:
            monitor = cast_floats(init_monitor(config.rules, shape, config.horizon, start.batch_size), config.dtype)
        true_means = instance.means if instance.is_nonstationary else None
        return SimulationState(learner, np.zeros(shape, np.int32), delay, monitor, true_means)

    def _compute_run_metrics(
        self, state: SimulationState, sums: RunSums, means: Floats, gaps: Floats
    ) -> dict[str, Array]:
        start = self._config.start
        pulls = np.asarray(state.pull_counts)
        divisor = np.maximum(pulls, 1)
        if sums.squares is None:
            squared_deviations = sums.totals * (1 - sums.totals / divisor)
        else:
            squared_deviations = np.maximum(sums.squares - (sums.totals - pulls * means[0]) ** 2 / divisor, 0)
        final_gaps = gaps
        if state.true_means is not None:
            final_gaps = self._compute_gaps(np.asarray(state.true_means, float))
            gaps = sums.gap_sums / divisor
            means = np.full(means.shape, np.nan)
        if requires_context(start.posterior):  # no single arm is best in all contexts
            named_best = np.full(len(sums.regret), np.nan)
        else:
            final_means = start.apply_objective_sign(cast(Posterior, _copy_to_host(state.learner.model)).mean())
            is_named = compute_argmax_probabilities(np.fmax(final_means, -np.inf))
            named_best = (is_named * (final_gaps == 0)).sum(axis=0)
        metrics = {
            "regret": sums.regret,
            "reward": sums.reward,
            "pulls": pulls,
            "totals": sums.totals,
            "squared_deviations": squared_deviations,
            "means": means,
            "gaps": gaps,
            "named_best": named_best,
        }
        if state.monitor is not None:
            record = _copy_to_host(state.monitor.record)
            metrics |= record._asdict()
            metrics["named_best"] = np.where(record.rule_index < 0, named_best, record.named_best)
        return metrics

    def _compute_gaps(self, means: Floats) -> Floats:
        signed_means = self._config.start.apply_objective_sign(means)
        gaps: Floats = signed_means.max(axis=0) - signed_means
        return gaps


def _copy_to_device[T](tree: T, dtype: type[np.floating]) -> T:
    """Transfer the leaves in the precision of a loop that runs in `dtype`, which applies to integers too."""
    with jax.enable_x64(dtype is np.float64):
        transferred: T = jax.device_put(tree)
    return transferred


def _copy_to_host[T](tree: T) -> T:
    """Convert the leaves to NumPy, at a fraction of the overhead of `jax.device_get`."""
    converted: T = jax.tree.map(np.asarray, tree)
    return converted
