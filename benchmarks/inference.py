"""NumPyro posteriors: speed against nutpie, BlackJAX and plain NumPyro; the error of updates and indices; calibration.

Name the parts to run, or none for all. Speed ratios are given in wall-clock time and in CPU time. The parts `compare`,
`decide` and `simulate` time new processes, and each is skipped without its file.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS
from scipy import stats

import bayesbandit as bb
from bayesbandit.inference import smc
from bayesbandit.inference.nuts_kernel import KernelConfig, run_transitions
from bayesbandit.inference.tracing import compile_function
from bayesbandit.numerics.resampling import resample_systematic
from bayesbandit.policies import Thompson
from bayesbandit.solvers.horizon import DiscountedHorizon
from bayesbandit.solvers.index_tables import IndexTable
from bayesbandit.solvers.state_spaces import build_state_space

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
import calibration
import numpyro_models

# Rubin (1981): estimated effects of coaching in eight schools, and their standard errors.
SCHOOL_EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
SCHOOL_ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def measure_time(function, *arguments, **keywords):
    """Return the result, and the wall-clock and CPU seconds."""
    start = np.array([time.perf_counter(), time.process_time()])
    result = function(*arguments, **keywords)
    return result, np.array([time.perf_counter(), time.process_time()]) - start


def format_ratios(ratios):
    return f"{ratios[0]:,.1f} times ({ratios[1]:,.1f} in CPU time)"


def compute_min_ess(posterior):
    """Compute R-hat and both effective sample sizes with ArviZ, as `fit` does for every parameter and mean."""
    az.rhat(posterior)
    sizes = [az.ess(posterior), az.ess(posterior, method="tail", prob=(0.05, 0.95))]
    return min(float(values.min()) for size in sizes for values in size.data_vars.values())


def list_nutpie_cases():
    """Yield a title, the arguments of `fit`, and the same model in PyMC, non-centered where that is faster."""
    import pymc as pm

    with pm.Model() as schools:
        offsets = pm.HalfCauchy("between", 5) * pm.Normal("z", shape=8)
        mean = pm.Deterministic("mean", pm.Normal("center", 0, 5) + offsets)
        pm.Normal("reward", mean, SCHOOL_ERRORS, observed=SCHOOL_EFFECTS)
    keywords = {"se": SCHOOL_ERRORS, "scale": 5.0, "spread": 5.0, "spread_degrees": 1.0}
    yield "eight schools", (bb.models.hierarchical_normal, np.arange(8), SCHOOL_EFFECTS), keywords, schools

    generator = np.random.default_rng(0)
    successes = generator.binomial(60, generator.beta(8, 32, 300))
    with pm.Model() as rates:
        offsets = pm.HalfNormal("between", 1) * pm.Normal("z", shape=300)
        log_odds = pm.Normal("center", 0, 2.5) + offsets
        pm.Deterministic("mean", pm.math.sigmoid(log_odds))
        pm.Binomial("reward", 60, logit_p=log_odds, observed=successes)
    yield "300 hierarchical rates", (bb.models.hierarchical_binomial, np.arange(300), successes), {"trials": 60}, rates

    arm = np.arange(1000) % 4
    reward = 0.3 * arm + generator.standard_t(4, 1000)
    with pm.Model() as outliers:
        mean = pm.StudentT("mean", 7, mu=0, sigma=30, shape=4)
        width = 0.003 + pm.LogNormal("excess_width", np.log(3), 1.5, shape=4)
        degrees = 2 + pm.Gamma("excess_degrees", 2, 0.1, shape=4)
        pm.StudentT("reward", degrees[arm], mu=mean[arm], sigma=width[arm], observed=reward)
    yield "Student's t on 1,000 rows", (bb.models.student_t, arm, reward), {}, outliers


def benchmark_nutpie(_options):
    """Compare effective draws per second of warm fits of 4 x 2,000 draws, with diagnostics; the median of 7 rounds."""
    import nutpie

    def sample_with_nutpie(compiled, seed):
        posterior = nutpie.sample(compiled, draws=2000, chains=4, seed=seed, progress_bar=False).posterior.to_dataset()
        return compute_min_ess(posterior[[name for name in posterior if not name.endswith("__")]])

    for title, arguments, keywords, pymc_model in list_nutpie_cases():
        compiled, nutpie_compile_time = measure_time(nutpie.compile_pymc_model, pymc_model)
        first_time = measure_time(bb.fit, *arguments, **keywords)[1]
        rates = []
        for seed in range(7):
            posterior, own_time = measure_time(bb.fit, *arguments, **keywords, seed=seed)
            ess, nutpie_time = measure_time(sample_with_nutpie, compiled, seed)
            rates.append([posterior.diagnostics.ess / own_time, ess / nutpie_time])
        own_rates, nutpie_rates = np.moveaxis(rates, 1, 0)
        print(
            f"{title}: {np.median(own_rates[:, 0]):,.0f} effective draws a second, "
            f"{format_ratios(np.median(own_rates / nutpie_rates, axis=0))} nutpie's; "
            f"first fit {first_time[1]:.1f} CPU s, nutpie's compilation {nutpie_compile_time[1]:.1f}",
            flush=True,
        )


def benchmark_kernels(_options):
    """Compare the NUTS kernel, the resampler and the ESS solver with BlackJAX's, in CPU time."""
    import blackjax
    from blackjax.smc import ess, resampling, solver
    from numpyro.infer.hmc import hmc

    def compute_log_density(position):
        between = jnp.exp(position[1])
        residuals = (SCHOOL_EFFECTS - 5 * position[0] - between * position[2:]) / SCHOOL_ERRORS
        log_prior = position[1] - jnp.log1p((between / 5) ** 2) - (position[0] ** 2 + (position[2:] ** 2).sum()) / 2
        return log_prior - (residuals**2).sum() / 2

    def run_own(momenta, seeds):
        config = KernelConfig(np.ones(10), count, 10, 0.8, False)
        step_state = np.array([0, np.log(0.4), 0, 0, 0])
        return run_transitions(compute_log_density, np.zeros(10), step_state, momenta, seeds, config)[0]

    def run_blackjax(key):
        kernel = blackjax.nuts(compute_log_density, 0.4, jnp.ones(10))

        def step(state, key):
            state = kernel.step(key, state)[0]
            return state, state.position

        return jax.lax.scan(step, kernel.init(jnp.zeros(10)), jax.random.split(key, count))[1]

    def run_numpyro(key):
        initialize, kernel = hmc(lambda position: -compute_log_density(position))
        state = initialize(jnp.zeros(10), 0, step_size=0.4, adapt_step_size=False, adapt_mass_matrix=False, rng_key=key)
        return jax.lax.scan(lambda state, _: (kernel(state), state.z), state, length=count)[1]

    def solve_with_blackjax(values):
        return ess.ess_solver(lambda each: each, values, 0.5, 1.0, solver.dichotomy)

    count = 10_000
    generator = np.random.default_rng(0)
    noise = generator.normal(size=(count + 1, 10)), generator.bit_generator.random_raw(count + 1)
    weights = generator.dirichlet(np.ones(8000))
    even_weights = np.full(8000, 1 / 8000)
    log_likelihoods = -50 * generator.normal(size=8000) ** 2
    with jax.enable_x64():
        key = jax.random.key(0)
        for title, function, arguments in [
            ("NUTS", run_own, noise),
            ("BlackJAX's NUTS", run_blackjax, (key,)),
            ("NumPyro's NUTS", run_numpyro, (key,)),
            ("resampler", lambda values: resample_systematic(values, 8000, 0.3), (weights,)),
            ("BlackJAX's resampler", lambda values: resampling.systematic(key, values, 8000), (weights,)),
            (
                "ESS solver",
                lambda values: smc.solve_tempering_increment(even_weights, values, 1, 0.5),
                (log_likelihoods,),
            ),
            ("BlackJAX's ESS solver", solve_with_blackjax, (log_likelihoods,)),
        ]:
            compiled = compile_function(function)
            times = [measure_time(lambda f=compiled, a=arguments: np.asarray(f(*a)))[1][1] for _ in range(10)]
            print(f"{title}: first call {times[0]:.2f} s, then {1000 * min(times):.2f} ms")


def run_plain_numpyro(model, arm, reward):
    """Run four chains of 1,000 draws after 1,000 of warm-up, and return the smallest ESS of a mean."""
    sampler = MCMC(
        NUTS(model), num_warmup=1000, num_samples=1000, num_chains=4, chain_method="sequential", progress_bar=False
    )
    sampler.run(jax.random.key(0), arm, reward, n_arms=3)
    means = np.asarray(sampler.get_samples(group_by_chain=True)["mean"])
    return float(az.ess(az.convert_to_dataset({"mean": means}))["mean"].min())


def benchmark_numpyro(options):
    generator = np.random.default_rng(0)
    if options.revenue:
        table = pd.read_csv(options.revenue)
        arm = table["segment"].factorize()[0]
        spend = table["spend"].to_numpy()
    else:
        arm = generator.integers(3, size=64_000)
        spend = (generator.random(64_000) < 0.009) * generator.lognormal(4.4, 0.8, 64_000)
    posterior, own_time = measure_time(bb.fit, bb.models.hurdle_lognormal, arm, spend)
    ess, plain_time = measure_time(run_plain_numpyro, bb.models.hurdle_lognormal, arm, spend)
    ratios = posterior.diagnostics.ess / own_time / (ess / plain_time)
    print(
        f"{len(arm):,} rows, first fit: {own_time[0]:.1f} s; for each effective draw, {format_ratios(ratios)} as fast"
    )

    model = bb.models.student_t
    arm = generator.integers(3, size=700)
    reward = generator.standard_t(4, 700)
    refit_time = measure_time(run_plain_numpyro, model, arm[:500], reward[:500])[1]
    posterior = bb.fit(model, arm[:499], reward[:499])
    times = []
    for index in range(499, 700):
        posterior, seconds = measure_time(posterior.update, arm[index], reward[index])
        times.append(seconds)
    mean_time = np.mean(times[1:], axis=0)
    print(
        f"update at 500 rows: first {times[0][0]:.1f} s, then {1000 * mean_time[0]:.1f} ms on average; "
        f"{format_ratios(refit_time / mean_time)} as fast as fitting again"
    )

    refit_time = measure_time(run_plain_numpyro, model, arm[:100], reward[:100])[1]
    prior = bb.fit(model, arms=3, scale=1.0, noise=1.0)
    for call in ("first", "warm"):
        environment = bb.envs.FromPrior(prior)
        seconds = measure_time(bb.simulate, Thompson(), environment, prior, horizon=200, runs=200, progress=False)[1]
        ratios = format_ratios(refit_time / (seconds / 200**2))
        print(f"simulate, 200 runs of 200 steps, {call}: {seconds[0]:.1f} s; {ratios} as fast as fitting at each step")


def measure_update_errors(_options):
    generator = np.random.default_rng(0)
    for name in bb.models.__all__:
        model = getattr(bb.models, name)
        prior = bb.fit(model, arms=3)
        arm = generator.integers(3, size=1000)
        truth = prior.sample_instances(1, bb.SeededRandom(1))
        reward = truth.replace(positions=np.repeat(truth.positions, 1000, axis=1)).pull(arm, bb.SeededRandom(2))
        posterior = prior
        for row in zip(arm, reward, strict=True):
            posterior = posterior.update(*row)
        refitted = bb.fit(model, arm, reward)
        mean_error = np.abs((posterior.mean() - refitted.mean()) / refitted.std()).max()
        std_error = np.abs(posterior.std() / refitted.std() - 1).max()
        print(f"{name}, 1,000 updates: means off by {mean_error:.3f} sd, sds by {std_error:.1%}", flush=True)


def unknown_noise(arm, reward=None, *, n_arms):
    variance = numpyro.sample("variance", dist.InverseGamma(2, 2).expand([n_arms]))
    mean = numpyro.sample("mean", dist.Normal(0, variance**0.5))
    numpyro.sample("reward", dist.Normal(mean[arm], variance[arm] ** 0.5), obs=reward)


def measure_solver_errors(_options):
    conjugate_priors = {
        numpyro_models.beta_bernoulli: bb.Beta(1, 1),
        numpyro_models.normal: bb.Normal(0, 1, 1.5),
        numpyro_models.poisson: bb.Gamma(2, 1),
        unknown_noise: bb.NormalInverseGamma(0, 1, 2, 2),
        numpyro_models.ratings: bb.Dirichlet([1, 1, 3], [0, 1, 2]),
    }
    for model, prior in conjugate_priors.items():
        errors = []
        for count in (0, 5, 100):
            truth = prior.sample_instances(1, bb.SeededRandom(count))
            reward = [truth.pull(np.zeros(1, int), bb.SeededRandom(seed))[0] for seed in range(count)]
            actual, expected = (
                np.array([(bb.gittins_index(posterior, discount) - posterior.mean())[0] for discount in (0.9, 0.99)])
                for posterior in (bb.fit(model, [0] * count, reward, arms=1), prior.update([0] * count, reward))
            )
            errors.append(f"{np.abs(actual / expected - 1).max():.1%} after {count}")
        print(f"{model.__name__}: the Gittins bonus is off by {', '.join(errors)}", flush=True)

    pairs = (numpyro_models.normal, bb.Normal(0, 1, 1.5, 2)), (numpyro_models.poisson, bb.Gamma(2, 1, 2))
    for model, conjugate_prior in pairs:
        priors = bb.fit(model, arms=2), conjugate_prior
        for horizon in (5, 50):
            actual, expected = (bb.solve(prior, horizon).value - horizon * prior.mean().max() for prior in priors)
            print(f"{model.__name__}, horizon {horizon}: the gain from learning is off by {actual / expected - 1:.1%}")
    expected = np.exp(1.2**2 / 2) * (2 * stats.norm.cdf(1.2**2 / (1.2**2 + 1) ** 0.5 / 2) - 1)
    actual = bb.value_of_information(bb.fit(numpyro_models.skewed, arms=2), 2)
    print(f"lognormal, horizon 2: the value of information is off by {np.abs(actual / expected - 1).max():.1%}")


def measure_table_errors(_options):
    for model, prior in (
        (numpyro_models.beta_bernoulli, bb.Beta(1, 1)),
        (numpyro_models.poisson, bb.Gamma(2, 1)),
        (unknown_noise, bb.NormalInverseGamma(0, 1, 2, 2)),
    ):
        space = build_state_space(bb.fit(model, arms=1))
        start = space.posterior
        tables = {
            discount: IndexTable.from_state_space(space, DiscountedHorizon(discount), 200) for discount in (0.9, 0.99)
        }
        errors = []
        for seed, count in enumerate([1, 2, 5, 10, 30, 100] * 4):
            random = bb.SeededRandom(seed)
            truth = prior.sample_instances(1, random)
            reward = [truth.pull(np.zeros(1, int), random)[0] for _ in range(count)]
            # The simulator keeps the surrogate of the initial state.
            state = start.update([0] * count, reward).replace(
                surrogate=start.surrogate, surrogate_kind=start.surrogate_kind
            )
            exact = prior.update([0] * count, reward)
            for discount, table in tables.items():
                bonus = table.compute_signed_indices(state, None) - state.mean()
                errors.append((bonus / (bb.gittins_index(exact, discount) - exact.mean())).item() - 1)
        median, maximum = np.quantile(np.abs(errors), [0.5, 1])
        print(
            f"{model.__name__}: the table's bonus is off by {median:.1%} (median) and {maximum:.1%} (maximum)",
            flush=True,
        )


def measure_calibration(_options):
    for name in bb.models.__all__:
        (ranks,), poor_count = calibration.compute_ranks(getattr(bb.models, name), 500)
        p_value = calibration.compute_uniformity_p_value(ranks)
        print(f"{name}, 500 ranks: uniform at p = {p_value:.2f}; {poor_count} poor fits", flush=True)


def run_python(python, arguments, cache_directory):
    """Run a process with its caches in `cache_directory`. Return its output, and its wall-clock and CPU seconds."""

    def read_clocks():
        return np.array([time.perf_counter(), os.times().children_user + os.times().children_system])

    environment = os.environ | {"XDG_CACHE_HOME": cache_directory}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    start = read_clocks()
    process = subprocess.run([python, "-P", *arguments], env=environment, capture_output=True, text=True, check=False)
    if process.returncode:
        sys.exit(process.stderr)
    return process.stdout, read_clocks() - start


def print_process_times(title, measure_seconds, baseline):
    """Print `measure_seconds(python, cache_directory)` for this interpreter and for `baseline`, with empty caches."""

    def measure_with_empty_cache(python):
        with tempfile.TemporaryDirectory() as cache_directory:
            return measure_seconds(python, cache_directory)

    seconds = measure_with_empty_cache(sys.executable)
    print(f"{title}: {seconds[0]:.1f} s ({seconds[1]:.1f} CPU s)", flush=True)
    if baseline:
        other = measure_with_empty_cache(baseline)
        print(f"  baseline: {other[0]:.1f} s ({other[1]:.1f} CPU s); {format_ratios(other / seconds)} as long")


def benchmark_compare(options):
    def measure_seconds(python, cache_directory):
        columns = ["--arm", "group", "--successes", "tumours", "--trials", "rats"]
        command = ["-m", "bayesbandit", "compare", options.tumours, *columns, "--model", "hierarchical_binomial"]
        output, seconds = run_python(python, command, cache_directory)
        print(*(line for line in output.splitlines() if "%" in line), sep="\n")
        return seconds

    if options.tumours:
        print_process_times("compare, first run", measure_seconds, options.baseline)


def benchmark_decide(options):
    def measure_seconds(python, cache_directory):
        columns = ["--arm", "segment", "--reward", "spend"]
        command = ["-m", "bayesbandit", "decide", options.revenue, *columns, "--model", "hurdle_lognormal"]
        return np.median([run_python(python, command, cache_directory)[1] for _ in range(4)][1:], axis=0)

    if options.revenue:
        print_process_times("decide, median of 3 runs after the first", measure_seconds, options.baseline)


def benchmark_first_simulation(options):
    def measure_seconds(name, python, cache_directory):
        script = Path(__file__).with_name("first_simulation.py")
        return np.array(run_python(python, [script, options.collection, name], cache_directory)[0].split(), float)

    for name in options.cases if options.collection else ():
        print_process_times(f"simulate on {name}, first call", partial(measure_seconds, name), options.baseline)


PARTS = {
    "nutpie": benchmark_nutpie,
    "kernels": benchmark_kernels,
    "numpyro": benchmark_numpyro,
    "updates": measure_update_errors,
    "solvers": measure_solver_errors,
    "tables": measure_table_errors,
    "calibration": measure_calibration,
    "compare": benchmark_compare,
    "decide": benchmark_decide,
    "simulate": benchmark_first_simulation,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(PARTS))
    parser.add_argument("--revenue", help="Hillstrom's e-mail test, with the columns segment and spend")
    parser.add_argument("--tumours", help="Tarone's rat tumours, with the columns group, tumours and rats")
    parser.add_argument("--collection", help="a Python file of models, as first_simulation.py describes")
    parser.add_argument("--cases", nargs="+", default=[], help="the names of the models in --collection to simulate")
    parser.add_argument("--baseline", help="the Python of an environment with another version of the package")
    options = parser.parse_args()
    for part in options.parts or PARTS:
        PARTS[part](options)
