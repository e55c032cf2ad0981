from itertools import product

import numpy as np
import pytest
import solver_oracles as oracles
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from statistical_assertions import assert_mean_close

import bayesbandit as bb
from bayesbandit.solvers import regret_bound, rival_bound
from bayesbandit.solvers.arm_samplers import build_arm_sampler
from bayesbandit.solvers.conjugate_arms import build_conjugate_arm
from bayesbandit.solvers.horizon import DiscountedHorizon
from bayesbandit.solvers.kernels.allocation import solve_allocations
from bayesbandit.solvers.state_spaces import build_state_space

pseudo_counts = st.sampled_from([0.3, 1.0, 2.5, 7.0, 300.0])


def generate_parameters(size, max_arm_count=2):
    return st.lists(st.tuples(*[pseudo_counts] * size), min_size=2, max_size=max_arm_count).map(np.transpose)


small_problems = st.one_of(
    st.tuples(generate_parameters(2, 3).map(lambda rows: bb.Beta(*rows)), st.integers(1, 30)),
    st.tuples(generate_parameters(3).map(lambda rows: bb.Dirichlet(rows.T, [4, -1, 2])), st.integers(1, 14)),
    st.tuples(
        generate_parameters(2).map(lambda rows: bb.Normal(rows[0] ** -0.5, rows[1] ** -0.5, 1)), st.integers(1, 12)
    ),
    st.tuples(generate_parameters(1).map(lambda rows: bb.Gamma(2 * rows[0], rows[0] + 0.2)), st.integers(1, 8)),
    st.tuples(generate_parameters(1).map(lambda rows: bb.NormalInverseGamma(0, rows[0], 3, 2)), st.integers(1, 4)),
)


def compute_perfect_value(posterior, horizon, discount=1.0, sign=1):
    best_mean = sign * posterior.mean()[0] + bb.expected_loss(posterior, minimize=sign < 0)[0]
    return best_mean * np.sum(discount ** np.arange(horizon))


@settings(max_examples=25)
@given(small_problems, st.sampled_from([1.0, 1.0, 0.85]), st.sampled_from([1, -1]))
def test_regret_bounds_do_not_exceed_the_optimal_regret(problem, discount, sign):
    posterior, horizon = problem
    options = {"discount": discount, "minimize": sign < 0}
    optimum = sign * bb.solve(posterior, horizon, **options).value
    optimal_regret = compute_perfect_value(posterior, horizon, discount, sign) - optimum
    tolerance = 2e-3 * optimal_regret + 1e-6
    with pytest.MonkeyPatch.context() as patch:
        # The Lagrangian bound is nearly exact at these sizes, and would hide the others.
        patch.setattr(regret_bound, "compute_deterministic_regret_bound", lambda *arguments: 0.0)
        patch.setattr(regret_bound, "EVALUATION_PATHS", 8000)
        patch.setattr(regret_bound, "TRAINING_PATHS", 2000)
        bound = bb.estimate_regret_bound(posterior, horizon, **options)
    assert bound.value - 4.5 * bound.se <= optimal_regret + tolerance
    space = build_state_space(posterior, minimize=sign < 0)
    assert (
        rival_bound.compute_rival_bound(space, DiscountedHorizon(discount, horizon)) or 0
    ) <= optimal_regret + tolerance
    assert sign * bb.upper_bound(posterior, horizon, **options) >= optimum - tolerance


@pytest.mark.parametrize(("arm_count", "horizon"), [(2, 40), (2, 600), (6, 300)])
def test_rival_bound_is_just_below_its_exact_value(arm_count, horizon):
    expected = max(oracles.compute_uniform_rival_bound(arm_count, horizon, weight) for weight in rival_bound.WEIGHTS)
    actual = rival_bound.compute_rival_bound(build_state_space(bb.Beta(1, 1, arm_count)), DiscountedHorizon(1, horizon))
    assert 0.96 * expected < actual <= expected


def test_regret_bounds_are_tight_for_ten_uniform_arms():
    """The finite-horizon index has a regret of 15.2 (Pilarski, Pilarski and Varró 2021)."""
    prior = bb.Beta(1, 1, arms=10)
    assert 9 < 10_000 / 11 - bb.upper_bound(prior, 1000) < 15.2
    bound = bb.estimate_regret_bound(prior, 1000, seed=0)
    assert 11 < bound.value < 15.2
    assert 0 < bound.se < 0.01 * bound.value


def test_estimate_regret_bound_is_reproducible_and_invariant_to_units():
    bound = bb.estimate_regret_bound(bb.Normal(0, 1, 2, arms=2), 100_000, seed=3)
    scaled_bound = bb.estimate_regret_bound(bb.Normal(7, 1e-3, 2e-3, arms=2), 100_000, seed=3)
    assert bound.se > 0
    assert_allclose(scaled_bound.value, 1e-3 * bound.value, rtol=0.005)


@pytest.mark.parametrize("sign", [1, -1])
def test_dirichlet_arm_is_split_on_the_side_of_the_best_values(sign):
    arm = build_conjugate_arm(build_state_space(bb.Dirichlet(1, [1, 2, 3, 4, 5], arms=1), minimize=sign < 0), 1000)
    assert_allclose(arm.process.get_parameters(), [2, 3])


def test_estimate_regret_bound_is_zero_for_one_arm():
    assert_allclose(bb.estimate_regret_bound(bb.Beta(2, 3), 100), 0, atol=1e-9)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("posterior", "distribution"),
    [
        (bb.Gamma(3, 2), stats.gamma(3, scale=0.5)),
        (bb.Normal(1, 2, 3), stats.norm(1, 2)),
        (bb.Beta(2, 5), stats.beta(2, 5)),
    ],
    ids=["gamma", "normal", "beta"],
)
def test_conjugate_arm_excess_is_a_martingale_from_its_integral(posterior, distribution, sign):
    sampler = build_arm_sampler(build_state_space(posterior, minimize=sign < 0), 50)
    threshold = sign * distribution.ppf(0.7)
    expected = distribution.expect(lambda mean: max(sign * mean - threshold, 0), points=None, epsabs=1e-10)
    rng = np.random.default_rng(0)
    thresholds = np.full(20_000, (threshold - sampler.arm.origin) / sampler.arm.unit)
    paths = sampler.sample_paths(sampler.sample_true_means(20_000, rng)[1], thresholds, np.array([0, 1, 50]), rng)
    excess = sampler.arm.unit * paths.excess
    assert_allclose(excess[0, 0], expected, rtol=1e-5)
    assert_mean_close(excess[:, 1], expected)
    assert_mean_close(excess[:, 2], expected)


@pytest.mark.parametrize("arm_count", [2, 3, 4])
def test_solve_allocations_matches_enumeration(arm_count):
    stage_pulls = np.array([0, 1, 2, 5, 11])
    intercepts, slopes = np.random.default_rng(0).normal(size=(2, 60, arm_count, 5)) * [[[[3]]], [[[0.3]]]]
    stages = np.searchsorted(stage_pulls, np.arange(12))
    costs = intercepts[..., stages] + slopes[..., stages] * np.arange(12)
    allocations = np.array([pulls for pulls in product(range(12), repeat=arm_count) if sum(pulls) == 11])
    expected = costs[:, np.arange(arm_count), allocations].sum(axis=2)
    totals, pull_counts = solve_allocations(intercepts, slopes, stage_pulls, 100)
    assert_allclose(totals, expected.min(axis=1))
    assert_allclose(pull_counts, allocations[expected.argmin(axis=1)])
    assert (solve_allocations(intercepts, slopes, stage_pulls, 4)[0] <= totals + 1e-12).all()
