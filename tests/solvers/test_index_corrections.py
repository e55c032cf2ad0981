from functools import cache

import numpy as np
import pytest
import solver_oracles as oracles
from numpy.testing import assert_allclose, assert_array_equal
from numpyro_models import exposed_counts, skewed, two_modes
from scipy import optimize, special, stats
from statistical_assertions import assert_mean_close

import bayesbandit as bb
from bayesbandit.policies import Belief, FiniteHorizonIndex, Gittins
from bayesbandit.posteriors.capabilities import update_from_counts
from bayesbandit.posteriors.discrete_model import MeanPaths
from bayesbandit.solvers import regret_bound
from bayesbandit.solvers.arm_samplers import build_arm_sampler
from bayesbandit.solvers.dirichlet_index import compute_dirichlet_correction
from bayesbandit.solvers.empirical_process import compute_layer_bonuses, estimate_layers
from bayesbandit.solvers.horizon import DiscountedHorizon
from bayesbandit.solvers.index_tables import IndexTable
from bayesbandit.solvers.sample_size import optimize_even_test
from bayesbandit.solvers.state_spaces import build_state_space


def compute_bonus(posterior, *arguments, **options):
    return bb.gittins_index(posterior, *arguments, **options) - posterior.mean()


@cache
def fit_prior(model):
    return bb.fit(model, arms=2)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("concentration", "values"), [((2, 30, 1), (1, 3, 5)), ((0.3, 0.3, 0.3), (0, 1, 7.3)), ((500, 20, 1), (0, 1, 7.3))]
)
def test_dirichlet_correction_beyond_the_exact_depth_is_within_one_percent(concentration, values, sign):
    """The budget limits the exact solution to 29 pulls, fewer than five values get by default."""
    arm = bb.Dirichlet(concentration, sign * np.array(values))
    process, _, unit = arm.get_mean_process()
    beta_bonus = unit * compute_bonus(bb.Beta(process.alpha, process.beta), horizon=90)
    factor = compute_dirichlet_correction(arm.concentration[0], arm.values, DiscountedHorizon(1, 90), 15_000)
    expected = oracles.compute_three_value_index(concentration, arm.values, 1, 90) - arm.mean()
    assert_allclose(factor * beta_bonus, expected, rtol=0.01)


def test_gittins_index_dirichlet_with_many_values_matches_merged_values():
    split_values = np.add.outer([1, 3, 5], 1e-6 * np.arange(3)).ravel()
    arm = bb.Dirichlet(np.repeat([1, 2, 12], 3) / 3, split_values)
    expected = oracles.compute_three_value_index((1, 2, 12), (1, 3, 5), 1, 100) - arm.mean()
    assert_allclose(compute_bonus(arm, horizon=100), expected, rtol=0.01)


@pytest.mark.parametrize(("sign", "discount", "remaining"), [(1, 0.9, None), (-1, 1, 5), (-1, 1, 9)])
def test_index_table_dirichlet_is_within_two_percent(sign, discount, remaining):
    rng = np.random.default_rng(0)
    prior = bb.Dirichlet(1, [3, 1, 2, 5, 4])
    counts = [rng.multinomial(pulls, rng.dirichlet(np.ones(5))) for pulls in np.geomspace(1, 100, 40).astype(int)]
    states = bb.Dirichlet(1 + np.array(counts), prior.values)
    horizon = DiscountedHorizon(discount, 9 if remaining else np.inf)
    table = IndexTable.from_state_space(build_state_space(prior, minimize=sign < 0), horizon, 100)
    actual = sign * table.compute_signed_indices(states, remaining) - states.mean()
    errors = np.abs(actual / compute_bonus(states, discount, horizon=remaining, minimize=sign < 0) - 1)
    assert np.quantile(errors, 0.95) < 0.02
    assert errors.max() < 0.035


@pytest.mark.parametrize("policy", [Gittins(0.9), FiniteHorizonIndex()], ids=repr)
def test_simulated_dirichlet_index_policy_matches_evaluate(policy):
    prior = bb.Dirichlet([[1, 1, 1], [2, 3.5, 2]], [0, 4, 5])
    result = bb.simulate({"index": policy}, bb.envs.FromPrior(prior), prior, horizon=5, runs=100_000, seed=0)
    assert_mean_close(result["index"].reward, bb.evaluate(policy, prior, 5))


def compute_skewed_bonus(rewards, discount, horizon=np.inf, sign=1):
    variance = 1 / (1.2**-2 + len(rewards))
    loc = variance * np.sum(np.log(rewards) + 0.5)
    return oracles.compute_lognormal_bonus(loc, variance**0.5, 1, discount, horizon, sign, depth=60)


@pytest.mark.parametrize("sign", [1, -1])
def test_gittins_index_skewed_fit_is_within_five_percent_in_the_policy_too(sign):
    prior = fit_prior(skewed)
    indices = bb.gittins_index(prior, 0.9, minimize=sign < 0)
    assert_allclose(indices - prior.mean(), compute_skewed_bonus([], 0.9, sign=sign), rtol=0.05)
    assert indices[0] == indices[1]
    assert_array_equal(sign * Gittins(0.9).index(Belief.of(prior, minimize=sign < 0)), indices)


def test_index_table_skewed_fit_is_within_five_percent():
    space = build_state_space(fit_prior(skewed))
    table = IndexTable.from_state_space(space, DiscountedHorizon(0.8), 200)
    rng = np.random.default_rng(0)
    for pulls in (0, 1, 3, 10, 40, 150):
        rewards = np.exp(rng.normal(rng.normal(-0.5, 1.2), 1, pulls))
        posterior = space.posterior.update(np.zeros(pulls, int), rewards) if pulls else space.posterior
        # The simulator keeps the surrogate of the initial state.
        state = posterior.replace(surrogate=space.posterior.surrogate, surrogate_kind=space.posterior.surrogate_kind)
        bonuses = table.compute_signed_indices(state, None) - state.mean()
        assert_allclose(bonuses[0], compute_skewed_bonus(rewards, 0.8), rtol=0.05)


def test_test_size_and_stopping_gain_of_skewed_fit_are_within_five_percent():
    fixed_gains, stopping_gain = oracles.compute_lognormal_test_gains([-0.5, -0.5], 1.2, 1000)
    size, gain = optimize_even_test(fit_prior(skewed), 1000, minimize=False)
    assert_allclose(gain, fixed_gains.max(), rtol=0.05)
    assert_allclose(fixed_gains[size - 1], fixed_gains.max(), rtol=0.003)
    assert_allclose(bb.solve_stopping(fit_prior(skewed), 1000).gain, stopping_gain, rtol=0.05)


def test_stopping_gain_of_rare_rewards_lies_between_fixed_test_and_perfect_information():
    """Most early paths have seen no event, so their bins nearly coincide."""
    posterior = bb.fit(exposed_counts, [0, 1], [2, 2], hours=np.ones(2)).bind_columns({"hours": 0.01})
    gain = bb.solve_stopping(posterior, 20_000).gain
    assert (
        optimize_even_test(posterior, 20_000, minimize=False).gain < gain < 20_000 * bb.expected_loss(posterior).min()
    )


def test_layer_bonuses_match_the_index_where_the_mean_does_not_determine_the_sd():
    """With unknown noise, an extreme mean has a large sd, which stays large if the mean returns to the center."""
    rng = np.random.default_rng(0)
    noise = np.sqrt(2 / rng.gamma(2, size=40_000))
    rewards = noise * (rng.normal(size=len(noise)) + rng.normal(size=(42, len(noise))))
    counts = np.arange(2, 44)[:, None]
    means = rewards.cumsum(axis=0) / counts
    scales = 2 + ((rewards**2).cumsum(axis=0) - counts * means**2) / 2
    layers = estimate_layers(MeanPaths(means, np.sqrt(2 * scales / (counts * (counts + 1))), np.ones(len(noise))), 1)
    bonuses = compute_layer_bonuses(layers[2:], DiscountedHorizon(1, 40), layers[2].stds)
    reference = bb.NormalInverseGamma(0, 4, 3.5, 1)
    ratios = (bonuses / layers[2].stds)[2:-2]  # the outer bins have too few paths
    assert_allclose(ratios, (compute_bonus(reference, horizon=40) / reference.std())[0], rtol=0.03)


def compute_two_mode_index(successes, failures, depth):
    def compute_log_evidence(successes, failures):
        low = np.log(0.7) + special.betaln(20 + successes, 80 + failures)
        return np.logaddexp(low, np.log(0.3) + special.betaln(80 + successes, 20 + failures))

    def compute_advantage(retirement_reward):
        gains = np.zeros(depth + 1)
        for pulls in range(depth - 1, -1, -1):
            counts = successes + np.arange(pulls + 1), failures + pulls - np.arange(pulls + 1)
            rates = np.exp(compute_log_evidence(counts[0] + 1, counts[1]) - compute_log_evidence(*counts))
            gains = rates - retirement_reward + rates * gains[1:].clip(0) + (1 - rates) * gains[:-1].clip(0)
        return gains[0]

    return optimize.brentq(compute_advantage, 0, 1)


def test_index_table_bimodal_fit_is_within_five_percent():
    space = build_state_space(fit_prior(two_modes))
    table = IndexTable.from_state_space(space, DiscountedHorizon(1, 20), 20)
    for counts in ((0, 0), (1, 0), (1, 2), (4, 4), (6, 1)):
        state = update_from_counts(space.posterior, np.array([counts, counts]))
        expected = compute_two_mode_index(counts[1], counts[0], 11)
        exact_mean = compute_two_mode_index(counts[1], counts[0], 1)
        assert_allclose(table.compute_signed_indices(state, 11) - state.mean(), expected - exact_mean, rtol=0.05)


def test_simulated_fit_index_policy_matches_evaluate():
    prior = fit_prior(two_modes)
    result = bb.simulate({"index": FiniteHorizonIndex()}, bb.envs.FromPrior(prior), prior, horizon=5, runs=500, seed=0)
    assert_mean_close(result["index"].reward, bb.evaluate(FiniteHorizonIndex(), prior, 5))


def test_estimate_regret_bound_of_bimodal_fit_is_close_below_the_optimal_regret(monkeypatch):
    monkeypatch.setattr(regret_bound, "compute_deterministic_regret_bound", lambda *arguments: 0.0)
    prior = fit_prior(two_modes)
    optimal_regret = 40 * (prior.mean() + bb.expected_loss(prior))[0] - bb.solve(prior, 40).value
    bound = bb.estimate_regret_bound(prior, 40)
    assert 0.6 * optimal_regret < bound.value < optimal_regret + 4.5 * bound.se


@pytest.mark.parametrize("sign", [1, -1])
def test_paths_of_skewed_fit_are_martingales_from_the_prior(sign):
    sampler = build_arm_sampler(build_state_space(fit_prior(skewed), minimize=sign < 0).take_arm(0), 50)
    rng = np.random.default_rng(0)
    thresholds = np.full(5000, (sign * 1.5 - sampler.arm.origin) / sampler.arm.unit)
    paths = sampler.sample_paths(sampler.sample_true_means(5000, rng)[1], thresholds, np.array([0, 1, 50]), rng)
    expected_excess = stats.lognorm(1.2).expect(lambda mean: max(sign * (mean - 1.5), 0))
    assert_allclose(sampler.arm.unit * paths.excess[0, 0], expected_excess, rtol=0.05)
    assert_mean_close(paths.excess[:, 2], paths.excess[0, 0])
    assert_mean_close((np.diff(paths.means) ** 2 - paths.step_variances)[:, 1], 0)


def test_solvers_use_columns():
    prior = bb.fit(exposed_counts, [0, 1], [2, 2], hours=np.ones(2))
    reference = bb.Gamma(5, 2, arms=2)
    columns = {"hours": 1.0}
    actual = bb.gittins_index(prior, horizon=6, columns=columns) - prior.mean()
    assert_allclose(actual, compute_bonus(reference, horizon=6), rtol=0.05)
    assert_allclose(bb.solve(prior, 4, columns=columns).value, bb.solve(reference, 4).value, rtol=0.03)
    actual = bb.value_of_information(prior, 4, columns=columns)
    assert_allclose(actual, bb.value_of_information(reference, 4), rtol=0.1)
    assert_allclose(bb.optimal_test_size(prior, 500, columns=columns), bb.optimal_test_size(reference, 500), rtol=0.2)
    assert bb.upper_bound(prior, 4, columns=columns) > bb.solve(prior, 4, columns=columns).value
    with pytest.raises(bb.InputError, match="columns="):
        bb.solve(prior, 4)
    with pytest.raises(bb.InputError, match="no input columns"):
        bb.evaluate(Gittins(0.9), bb.Beta(1, 1, arms=2), 3, columns=columns)
