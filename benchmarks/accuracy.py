"""The measured errors that docs/methods.md states."""

import sys
from pathlib import Path

import jax
import numpy as np

import bayesbandit as bb
from bayesbandit.numerics.pytree import register_pytrees
from bayesbandit.policies import TopTwoThompson
from bayesbandit.solvers.horizon import DiscountedHorizon
from bayesbandit.solvers.index_tables import IndexTable
from bayesbandit.solvers.kernels.beta_lattice import compute_lattice_bonus
from bayesbandit.solvers.state_spaces import build_state_space

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "support"))
import solver_oracles as oracles

rng = np.random.default_rng(0)


def report_max_error(title, errors):
    print(f"{title:70}{np.abs(np.concatenate(errors, axis=None)).max():.2g}", flush=True)


def compute_bonus(arm, *arguments, **options):
    return bb.gittins_index(arm, *arguments, **options) - arm.mean()


def compute_bonus_error(arm, index, *arguments, **options):
    return compute_bonus(arm, *arguments, **options) / (index - arm.mean()) - 1


def compute_gain_error(posterior, horizon, expected):
    return (bb.solve(posterior, horizon).action_values - expected) / (expected.max() - horizon * posterior.mean().max())


shapes = 10 ** rng.uniform(-3, 6, (8, 2))
report_max_error(
    "Beta index at 0.99, absolute",
    [bb.gittins_index(bb.Beta(a, b), 0.99) - oracles.compute_beta_index(a, b, 0.99, 1600) for a, b in shapes],
)
alpha, beta = np.array([(1, 1), (0.001, 1), (30, 70), (1e4, 1e6), (1e6, 0.01), (1e4, 1), (1, 1e9), (5e8, 5e8)]).T
for discount in (0.9999, 0.99999):
    expected = compute_lattice_bonus(alpha, beta, DiscountedHorizon(discount))
    report_max_error(
        f"Beta index at {discount}, of the bonus", [compute_bonus(bb.Beta(alpha, beta), discount) / expected - 1]
    )
report_max_error(
    "Gamma index at 0.9, of the bonus",
    [
        compute_bonus_error(bb.Gamma(a, b), oracles.compute_gamma_index(a, b, 0.9, 90, 1200), 0.9)
        for a, b in ((2, 1), (0.3, 4), (40, 10))
    ],
)
report_max_error(
    "Dirichlet index, 5 values, at 0.6, of the bonus",
    [
        compute_bonus_error(
            bb.Dirichlet([1, 1, 2, 5, 12], range(5)),
            oracles.compute_dirichlet_index((1, 1, 2, 5, 12), range(5), 0.6, 20),
            0.6,
        )
    ],
)
ratings = bb.Dirichlet([(1, 1, 1), (1, 2, 12), (12, 2, 1), (2, 30, 1), (100, 300, 900)], [1, 3, 5])
for discount, horizon in ((0.9, 120), (1, 250)):
    expected = [
        oracles.compute_three_value_index(row, ratings.values, discount, horizon) for row in ratings.concentration
    ]
    report_max_error(
        f"Dirichlet index, 3 values, {horizon} pulls at {discount}, of the bonus",
        [compute_bonus_error(ratings, np.array(expected), discount, horizon=horizon)],
    )
stars = bb.Dirichlet([(1, 1, 1, 1, 1), (1, 1, 2, 5, 12), (10, 10, 20, 50, 120)], [1, 2, 3, 4, 5])
register_pytrees()
for tail in (0.1, 0.001):
    simulated = np.asarray(jax.tree.map(jax.numpy.asarray, stars).compute_link_quantile(tail, upper=True), float)
    report_max_error(f"Simulator's Dirichlet quantile, of a tail of {tail}", [(1 - stars.cdf(simulated)) / tail - 1])
for concentration in (0.2, 0.05):
    counts = [rng.multinomial(pulls, rng.dirichlet(np.ones(5))) for pulls in (0, 1, 1, 2, 2, 3, 3, 5, 10, 30, 100)]
    sparse = bb.Dirichlet(concentration + np.array(counts), [0, 0.02, 0.1, 0.4, 1])
    samples = np.array([rng.dirichlet(row, 10**6) @ sparse.values for row in sparse.concentration])
    errors = [
        jax.tree.map(jax.numpy.asarray, sparse).compute_link_quantile(tail, upper=True)
        - np.quantile(samples, 1 - tail, axis=1)
        for tail in (0.3, 0.1, 0.01, 0.001)
    ]
    report_max_error(f"    at a concentration of {concentration}, in posterior sds", [np.array(errors) / sparse.std()])

report_max_error(
    "solve, Normal, horizon 100, of the gain",
    [
        compute_gain_error(
            bb.Normal([0.2, 0], [0.5, 1], 1.5),
            100,
            oracles.compute_normal_action_values((0.2, 0), (0.5, 1), 1.5, 100, 4001),
        )
    ],
)
report_max_error(
    "solve, Gamma, horizon 30, of the gain",
    [compute_gain_error(bb.Gamma([2, 9], [1, 4]), 30, oracles.compute_gamma_action_values((2, 1), (9, 4), 30, 600))],
)
arms = (0.2, 2, 3, 2), (0, 1, 2, 3)
report_max_error(
    "solve, NormalInverseGamma, horizon 3, of the gain",
    [
        compute_gain_error(
            bb.NormalInverseGamma(*np.transpose(arms)), 3, oracles.compute_student_action_values(*arms, node_count=2000)
        )
    ],
)

for prior in (
    bb.Beta(1, 1, arms=12),
    bb.Normal(0, 1, 1, arms=12),
    bb.NormalInverseGamma(0, 1, 2, 2, arms=12),
    bb.Gamma(2, 1, arms=12),
    bb.Dirichlet(1, [1, 2, 3, 4, 5], arms=12),
):
    arm = np.repeat(np.arange(12), np.geomspace(1, 1000, 12).astype(int))
    draws = bb.SeededRandom(0)
    instance = prior.sample_instances(1, draws)
    posterior = prior.update(arm, [instance.pull(np.array([arm_index]), draws).item() for arm_index in arm])
    for horizon, remaining in (
        (DiscountedHorizon(0.999), None),
        (DiscountedHorizon(1, 1000), 5),
        (DiscountedHorizon(1, 1000), 500),
    ):
        index = IndexTable.from_state_space(build_state_space(prior), horizon, 1000).compute_signed_indices(
            posterior, remaining
        )
        expected = compute_bonus(posterior, horizon=remaining) if remaining else compute_bonus(posterior, 0.999)
        setting = f"{remaining} pulls left" if remaining else "at 0.999"
        title = f"Simulator's table, {type(prior).__name__}, {setting}, of the bonus"
        report_max_error(title, [(index - posterior.mean()) / expected - 1])

for means in ([0.1, 0.3, 0.35, 0.4, 0.6], [0.005, 0.01, 0.02, 0.08], [0.5, 0.8, 0.9, 0.99]):
    prior = bb.Beta(1, 1, len(means))
    draws = np.random.default_rng(1000)
    live = []
    for seed in range(100):
        agent = bb.Agent(prior, TopTwoThompson(), seed=seed)
        for _ in range(1000):
            arm = agent.choose()
            agent.update(arm, float(draws.random() < means[int(arm)]))
        live.append(agent.posterior.pulls)
    result = bb.simulate({"top-two": TopTwoThompson()}, bb.envs.Bernoulli(means), prior, horizon=1000, progress=False)
    pull_errors = result["top-two"].pulls.mean(axis=0) - np.mean(live, axis=0)
    report_max_error(f"Simulator's top-two on {means}, of all pulls", [pull_errors / 1000])
    report_max_error("    of an arm's own", [pull_errors / np.mean(live, axis=0)])
