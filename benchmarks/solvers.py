"""The solvers' speed and the tightness of the regret bounds. Name sections as arguments to run only those."""

import sys
import time
from functools import partial

import numpy as np
import numpyro
import numpyro.distributions as dist
from timing import compare_speed

import bayesbandit as bb
from bayesbandit.policies import BayesOptimal, Belief, FiniteHorizonIndex, Gittins


def measure(function, *arguments, **options):
    """Return the result, and its wall-clock and CPU time as text."""
    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    result = function(*arguments, **options)
    return result, f"{time.perf_counter() - wall_start:.2f} s, {time.process_time() - cpu_start:.2f} CPU s"


def benchmark_bounds():
    bb.estimate_regret_bound(bb.Beta(1, 1, arms=3), 5)  # loads the kernels
    for name, prior, horizon in (
        ("10 uniform arms", bb.Beta(1, 1, arms=10), 1000),
        ("10 Normal arms", bb.Normal(0, 1, 1, arms=10), 1000),
        ("4 unequal Beta arms", bb.Beta([2, 5, 1, 30], [18, 40, 12, 270]), 1000),
        ("5 Gamma arms", bb.Gamma(2, 1, arms=5), 1000),
        ("5 NormalInverseGamma arms", bb.NormalInverseGamma(0, 1, 3, 3, arms=5), 1000),
        ("5 Dirichlet arms", bb.Dirichlet(1, [1, 2, 3, 4, 5], arms=5), 1000),
    ):
        perfect_value = horizon * (prior.mean() + bb.expected_loss(prior))[0]
        upper_bound, upper_time = measure(bb.upper_bound, prior, horizon)
        bound, bound_time = measure(bb.estimate_regret_bound, prior, horizon)
        environment = bb.envs.FromPrior(prior)
        result = bb.simulate({"index": FiniteHorizonIndex()}, environment, prior, horizon=horizon, runs=20_000, seed=0)
        regrets = result["index"].regret
        print(
            f"{name}, horizon {horizon:,}: deterministic {perfect_value - upper_bound:.2f} ({upper_time}); "
            f"estimated {bound.value:.2f} ± {bound.se:.2f} ({bound_time}); "
            f"FiniteHorizonIndex {regrets.mean():.2f} ± {regrets.std() / len(regrets) ** 0.5:.2f}",
            flush=True,
        )


def benchmark_fitted_bounds():
    def exponential(arm, reward=None, *, n_arms):
        mean = numpyro.sample("mean", dist.LogNormal(0, 0.5).expand([n_arms]))
        numpyro.sample("reward", dist.Exponential(1 / mean[arm]), obs=reward)

    prior = bb.fit(exponential, arms=4)
    bound, bound_time = measure(bb.estimate_regret_bound, prior, 1000)
    result = bb.simulate({"index": Gittins()}, bb.envs.FromPrior(prior), prior, horizon=1000, runs=1024, seed=0)
    regrets = result["index"].regret
    print(
        f"4 fitted exponential arms, horizon 1,000: estimated {bound.value:.2f} ± {bound.se:.2f} ({bound_time}); "
        f"Gittins {regrets.mean():.2f} ± {regrets.std() / len(regrets) ** 0.5:.2f}",
        flush=True,
    )


def benchmark_markov_arms():
    with np.errstate():  # importing it changes NumPy's error handling
        from markovianbandit.whittle_computation import compute_whittle_indices

    def compute_gittins_index(transitions, rewards):
        return bb.gittins_index(bb.MarkovArm(transitions[1], rewards[1]), 0.95)

    def compute_whittle_index(transitions, rewards):
        return bb.compute_whittle_index(bb.MarkovArm(transitions[1], rewards[1], transitions[0], rewards[0]))

    rng = np.random.default_rng(0)
    for state_count in (1000, 2000):
        transitions = rng.dirichlet(np.ones(state_count), (2, state_count))
        rewards = rng.random((2, state_count))
        rested_arguments = (np.eye(state_count), transitions[1], np.zeros(state_count), rewards[1], 0.95, False)
        for name, function, baseline in (
            ("Gittins", compute_gittins_index, partial(compute_whittle_indices, *rested_arguments)),
            ("Whittle", compute_whittle_index, partial(compute_whittle_indices, *transitions, *rewards)),
        ):
            candidate = partial(function, transitions, rewards)
            title = f"{name} index, {state_count:,} states (difference {np.abs(candidate() - baseline()[1]).max():.0e})"
            compare_speed(title, (candidate, 1), {"markovianbandit": (baseline, 1)}, rounds=2)


def benchmark_stopping():
    for name, posterior in (
        ("uniform Beta", bb.Beta(1, 1, arms=2)),
        ("Beta after 45,000 users each", bb.Beta([8502, 8279], [36_198, 37_210])),
        ("Normal", bb.Normal(0, 0.03, 0.47, arms=2)),
    ):
        compare_speed(
            f"solve_stopping, 10 million users, {name}", (partial(bb.solve_stopping, posterior, 10**7), 1), rounds=2
        )


def benchmark_policy():
    for name, alpha in (("equal", [1, 1]), ("unequal", [2, 1])):
        policy, duration = measure(BayesOptimal().prepare, Belief.of(bb.Beta(alpha, 1), horizon=1000))
        size = policy.table.thresholds.nbytes / 2**20
        print(f"Two-arm policy, {name} priors, horizon 1,000: {duration}, {size:.0f} MiB")


SECTIONS = {
    "bounds": benchmark_bounds,
    "fitted": benchmark_fitted_bounds,
    "markov": benchmark_markov_arms,
    "stopping": benchmark_stopping,
    "policy": benchmark_policy,
}
for section in sys.argv[1:] or SECTIONS:
    SECTIONS[section]()
