"""Simulation of policies in an environment, on all cores."""

from collections.abc import Hashable, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import closing, suppress
from functools import partial
from typing import Any

import jax
import numpy as np

from bayesbandit._utils.progress import create_progress_bar
from bayesbandit._utils.typing import Array
from bayesbandit._utils.validation import create_seed_sequence, validate_integer, validate_range
from bayesbandit.envs.base import Environment
from bayesbandit.errors import InputError, format_names
from bayesbandit.numerics.pytree import register_pytrees
from bayesbandit.numerics.random import SeededRandom
from bayesbandit.policies.base import Policy, validate_policy
from bayesbandit.policies.belief import Belief
from bayesbandit.posteriors.base import RewardModel, validate_reward_model
from bayesbandit.posteriors.capabilities import estimate_state_size, prepare_surrogate
from bayesbandit.posteriors.instances import BanditInstance
from bayesbandit.simulation.chunks import CPU_LIMITS, GPU_LIMITS, SimulationConfig, select_chunk_size
from bayesbandit.simulation.columns import Columns, bind_columns, has_columns, requires_outcomes
from bayesbandit.simulation.grouping import group_policies
from bayesbandit.simulation.merging import ResultBuilder
from bayesbandit.simulation.results import Simulation
from bayesbandit.simulation.scheduling import run_on_executor, run_on_threads, validate_executor
from bayesbandit.stopping import StoppingRule, prepare_rules

MAX_HORIZON = 10**8
MAX_RUNS_TIMES_ARMS = 2 * 10**8
MAX_STEPS = 10**13
MAX_TRACE_STEPS = 10**8

type Policies = Mapping[Any, Policy] | Iterable[Policy] | Policy
type Priors = RewardModel | Mapping[Any, RewardModel]


def simulate(
    policies: Policies,
    env: Environment,
    prior: Priors,
    *,
    horizon: int,
    runs: int = 1000,
    seed: int | None = None,
    discount: float = 1.0,
    batch: int = 1,
    minimize: bool = False,
    stop: StoppingRule | Iterable[StoppingRule] | None = None,
    traces: int = 0,
    columns: Columns | None = None,
    executor: Executor | None = None,
    progress: bool = True,
) -> Simulation:
    """Simulate each policy on the same bandit instances, with common random numbers.

    Parameters
    ----------
    policies : Policy, iterable of Policy, or mapping from hashable labels to Policy
    env : Environment
    prior : posterior or contextual model, or a mapping from each policy's label to one
    horizon : int
        Number of steps in each run.
    runs : int, default 1000
    seed : int, optional
        The same seed gives the same result on any number of cores or workers.
    discount : float, default 1
        Step t has the weight `discount ** (t - 1)` in regret and reward.
    batch : int, default 1
        Rewards arrive after every `batch` steps. The choices in between are pending, as for an `Agent`.
    minimize : bool, default False
        Whether rewards are costs.
    stop : StoppingRule or iterable of them, optional
        A run ends when the first of these fires.
    traces : int, default 0
        Number of runs whose every arm and reward is kept.
    columns : mapping, optional
        For a NumPyro model, the value in future observations of each column that it does not generate.
    executor : concurrent.futures.Executor or Dask client, optional
        By default, the runs use one thread for each core.
    progress : bool, default True
        Whether a long simulation shows a progress bar.

    Returns
    -------
    Simulation
        A mapping from each policy's label to its `PolicyResult`.
    """
    configs = build_configs(
        policies,
        env,
        prior,
        horizon=horizon,
        runs=runs,
        seed=seed,
        discount=discount,
        batch=batch,
        minimize=minimize,
        stop=stop,
        traces=traces,
        columns=columns,
    )
    builders = run_configs(list(configs.values()), executor, progress=progress)
    results = {label: builder.build_result() for label, builder in zip(configs, builders, strict=True)}
    config = next(iter(configs.values()))
    return Simulation(results, config.horizon, config.run_count, config.discount, bool(config.rules))


def build_configs(
    policies: Policies,
    env: Environment,
    prior: Priors,
    *,
    horizon: int,
    runs: int,
    seed: int | None,
    discount: float = 1.0,
    batch: int = 1,
    minimize: bool = False,
    stop: StoppingRule | Iterable[StoppingRule] | None = None,
    traces: int = 0,
    columns: Columns | None = None,
) -> dict[Hashable, SimulationConfig]:
    """Validate the arguments of `simulate`, and prepare each policy."""
    policies = resolve_policy_names(policies)
    if not isinstance(env, Environment):
        raise InputError(f"Expected an environment, such as bb.envs.Bernoulli([0.3, 0.5]), not {env!r:.80}.")
    env, priors = bind_columns(columns, env, _resolve_priors(prior, policies))
    horizon = validate_integer("horizon", horizon, 1, MAX_HORIZON)
    arm_count = max(map(len, priors.values()))
    runs = validate_integer("runs", runs, 1, min(MAX_RUNS_TIMES_ARMS // arm_count, MAX_STEPS // horizon))
    discount = validate_range("discount", discount, 0, 1)
    batch = validate_integer("batch", batch, 1, MAX_HORIZON)
    traces = min(validate_integer("traces", traces, 0), runs)
    validate_integer("traces times horizon", traces * horizon, 0, MAX_TRACE_STEPS)
    stop = list(stop) if isinstance(stop, Iterable) else stop
    seed_sequence = create_seed_sequence(seed)
    register_pytrees()

    bound = {id(model): env.bind_prior(model) for model in {id(model): model for model in priors.values()}.values()}
    limits = CPU_LIMITS if jax.default_backend() == "cpu" else GPU_LIMITS
    chunk_size = select_chunk_size(limits, max(estimate_state_size(model) for _, model in bound.values()), runs)
    for bound_env, model in bound.values():
        _validate_instance(bound_env.sample_instances(min(chunk_size, 256), SeededRandom(0)), model)
    starts = {}
    for label, policy in policies.items():
        model = bound[id(priors[label])][1]
        if policy.requires_mean_process:
            with suppress(InputError):  # a rule that reads the mean process raises the error again
                model = prepare_surrogate(model)
        start = Belief.from_prior(model, horizon=horizon, minimize=bool(minimize)).replace(batch_size=batch)
        policy.validate_start(start)
        starts[label] = start, prepare_rules(stop, start)
    configs = {
        label: SimulationConfig(
            policies[label].prepare(start),
            bound[id(priors[label])][0],
            start,
            rules,
            horizon,
            runs,
            discount,
            traces,
            seed_sequence,
            limits,
            chunk_size,
        )
        for label, (start, rules) in starts.items()
    }
    return group_policies(configs)


def run_configs(configs: list[SimulationConfig], executor: Executor | None, *, progress: bool) -> list[ResultBuilder]:
    """Simulate every chunk of every policy, and return the merged metrics in the order of `configs`."""
    run_chunks = run_on_threads if executor is None else partial(run_on_executor, validate_executor(executor))
    register_pytrees()  # preparing a policy may have imported further classes
    shared_arrays: dict[str, Array] = {}
    builders = [ResultBuilder(config, shared_arrays) for config in configs]
    step_count = sum(config.run_count * config.horizon for config in configs)
    with (
        create_progress_bar(step_count, " steps", show=progress) as progress_bar,
        closing(run_chunks(configs, progress_bar.update)) as results,
    ):
        for config_index, result in results:
            builders[config_index].add_chunk(result)
    return builders


def estimate_run_count(step_budget: int, horizon: int, state_size: int) -> int:
    """Return how many runs take about as long as `step_budget` steps on up to 10 conjugate arms."""
    return min(max(10 * step_budget // (horizon * max(state_size, 10)), 16), 20_000)


def resolve_policy_names(policies: Policies) -> dict[Any, Policy]:
    """Return the policies by label, which is the name of the class unless `policies` is a mapping."""
    if isinstance(policies, Mapping):
        labeled = {label: validate_policy(policy) for label, policy in policies.items()}
    else:
        labeled = {}
        is_collection = isinstance(policies, Iterable) and not isinstance(policies, str)
        for policy in map(validate_policy, policies if is_collection else [policies]):  # type: ignore[arg-type]
            if policy.name() in labeled:
                raise InputError(f"Two policies are called {policy.name()!r}. Pass a dict that gives each a label.")
            labeled[policy.name()] = policy
    if not labeled:
        raise InputError("There is no policy to simulate. Pass at least one, such as bb.policies.Thompson().")
    return labeled


def _resolve_priors(prior: Priors, labels: Iterable[Hashable]) -> dict[Hashable, RewardModel]:
    if not isinstance(prior, Mapping):
        return dict.fromkeys(labels, validate_reward_model(prior))
    if set(prior) != set(labels):
        raise InputError(
            f"A dict of priors needs the policies' labels as its keys, {format_names(map(str, labels))}, "
            f"but has {format_names(map(str, prior)) or 'none'}."
        )
    return {label: validate_reward_model(prior[label]) for label in labels}


def _validate_instance(instance: BanditInstance, prior: RewardModel) -> None:
    if len(instance.means) != len(prior):
        raise InputError(
            f"The environment has {len(instance.means)} arms, and the prior {len(prior)}. Set the prior's arms=."
        )
    if has_columns(prior):
        prior.validate_instance(instance)
    if requires_outcomes(prior):
        return
    rewards = np.array(instance.get_example_rewards(), float)
    try:
        prior.validate_rewards(rewards)
    except InputError as error:
        raise InputError(f"The prior cannot learn from {instance.kind} rewards. {error}") from None
