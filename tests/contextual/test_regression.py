import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from statistical_assertions import assert_mean_close, assert_means_equal

import bayesbandit as bb
from bayesbandit.policies import Gittins, Thompson, Uniform

USERS = pd.DataFrame({"age": [20.0, 30, 40, 50], "plan": ["free", "pro", "free", "pro"]})


def solve_ridge_regression(rows, rewards, x, weights=1.0):
    """Return the posterior at `x` under the default prior, by least squares with the prior as additional rows."""
    root_weights = np.sqrt(weights * np.ones(len(rows)))
    design = np.vstack([np.insert(rows, 0, 1, axis=1) * root_weights[:, None], np.diag([1e-3] + [1] * len(x))])
    target = np.append(rewards * root_weights, np.zeros(len(x) + 1))
    x = np.insert(x, 0, 1)
    coefficients = np.linalg.lstsq(design, target)[0]
    variance = (np.linalg.solve(np.linalg.qr(design, "r").T, x) ** 2).sum()
    residuals = design @ coefficients - target
    degrees = root_weights[1:] @ root_weights[1:]  # the first reward determines the intercept
    return x @ coefficients, 1 / variance, 2 + degrees / 2, 0.5 + residuals @ residuals / 2


def get_first_arm_parameters(posterior):
    return posterior.loc[0], posterior.count[0], posterior.shape[0], posterior.scale[0]


def sample_collinear_data(rows, random):
    base = random.normal(size=(rows, 2)) * [1, 1000]
    contexts = np.column_stack([base, base[:, 1], base.sum(axis=1), np.ones(rows)])
    return contexts, 3 + base @ [2, -0.01] + random.normal(size=rows)


def test_linear_update_matches_batch_solution_on_collinear_features():
    contexts, rewards = sample_collinear_data(20_000, np.random.default_rng(0))
    posterior = bb.Linear(5, arms=2).update(np.zeros(20_000, int), rewards, context=contexts)
    for x in (contexts[0], np.array([1.0, 0, 0, 0, 0])):
        assert_allclose(
            get_first_arm_parameters(posterior.given(x)), solve_ridge_regression(contexts, rewards, x), rtol=1e-7
        )
    assert_allclose(posterior.given(contexts[0]).loc[1], 0)


def test_linear_forgetting_matches_weighted_least_squares():
    contexts, rewards = sample_collinear_data(40, np.random.default_rng(1))
    arm = np.arange(40) // 30
    posterior = bb.Forgetting(bb.Linear(5, arms=2), half_life=7)
    posterior = posterior.update(0, rewards[0], context=contexts[0]).update(arm[1:], rewards[1:], context=contexts[1:])
    expected = solve_ridge_regression(contexts[:30], rewards[:30], contexts[35], 0.5 ** (np.arange(39, 9, -1) / 7))
    other = solve_ridge_regression(contexts[30:], rewards[30:], contexts[35], 0.5 ** (np.arange(9, -1, -1) / 7))
    shared = np.add(expected[2:], other[2:]) - [2, 0.5]  # the arms share the noise variance
    assert_allclose(get_first_arm_parameters(posterior.given(contexts[35])), [*expected[:2], *shared], rtol=1e-6)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (20, 1), (5000, 1000), (0, 1e-4)])
@pytest.mark.parametrize("policy", [Thompson(), bb.policies.EpsilonGreedy(0.1)])
def test_linear_finds_the_best_arm_at_any_reward_offset_and_scale(offset, unit, policy):
    agent = bb.Agent(bb.Linear(1, arms=2), policy, seed=0)
    random = np.random.default_rng(0)
    is_optimal = []
    for x in random.choice([-1.0, 1.0], (300, 1)):
        arm = agent.choose(context=x)
        is_optimal.append(arm == (x[0] > 0))
        agent.update(arm, offset + unit * (2 * is_optimal[-1] + random.normal()), context=x)
    assert np.mean(is_optimal[150:]) > 0.85


@pytest.mark.parametrize("unit", [1e-6, 1e-2, 1, 1e4])
def test_linear_default_intervals_cover_the_true_mean_at_any_reward_scale(unit):
    random = np.random.default_rng(0)
    is_covered = []
    for _ in range(150):
        weights = unit * random.normal(size=3)
        contexts = random.normal(size=(61, 2))
        means = weights[0] + contexts @ weights[1:]
        rewards = means[1:] + unit * random.normal(size=60)
        posterior = bb.Linear(2, arms=1).update(np.zeros(60, int), rewards, context=contexts[1:]).given(contexts[0])
        is_covered.append(0.25 < posterior.cdf(means[0])[0] < 0.75)
    # The default prior of the noise is conservative for small rewards, which widens the intervals by up to a half.
    assert_mean_close(np.array(is_covered, float), 0.5, allowed_bias=0.15)


def test_linear_intervals_cover_the_true_means_after_two_rewards_of_many_arms():
    random = np.random.default_rng(0)
    coverages = []
    for _ in range(60):
        weights = random.normal(size=(50, 2))
        arms = np.arange(100) % 50
        contexts = random.normal(size=(100, 1))
        rewards = weights[arms, 0] + weights[arms, 1] * contexts[:, 0] + random.normal(size=100)
        levels = bb.Linear(1, arms=50).update(arms, rewards, context=contexts).given([0.0]).cdf(weights[:, 0])
        coverages.append(np.mean(np.abs(levels - 0.5) < 0.475))
    assert_mean_close(np.array(coverages), 0.95, allowed_bias=0.01)


def test_linear_explicit_noise_does_not_depend_on_the_rewards():
    contexts, rewards = sample_collinear_data(30, np.random.default_rng(2))
    posterior = bb.Linear(5, arms=2, noise=0.5).update(np.zeros(30, int), 1e-4 * rewards, context=contexts)
    expected = solve_ridge_regression(contexts, 1e-4 * rewards, contexts[0])
    assert_allclose(get_first_arm_parameters(posterior.given(contexts[0])), expected, rtol=1e-7)


def test_linear_take_keeps_the_marginals_of_small_rewards():
    model = bb.Linear(1, arms=2).update([0, 1, 1], [1e-4, 5e-3, 6e-3], context=[[0.0], [1.0], [2.0]])
    assert_allclose(model.take(np.array([0])).given([1.0]).std(), model.given([1.0]).std()[:1])


def test_simulate_linear_regret_is_proportional_to_small_reward_scales():
    regrets = []
    for unit in (1e-2, 1e-5):
        env = bb.envs.Linear(unit * np.eye(2), noise=unit)
        result = bb.simulate(Thompson(), env, bb.Linear(2, arms=2), horizon=200, runs=256, seed=0)["thompson"]
        regrets.append(result.regret / unit)
    assert_means_equal(*regrets)
    assert regrets[1].mean() < 0.25 * 200 / np.pi**0.5  # a quarter of the regret of uniform choices


def test_encoder_infers_numeric_columns_and_rejects_times():
    assert bb.Linear(USERS.astype(object)).encoder.size == 3
    with pytest.raises(bb.InputError, match="holds times"):
        bb.Linear(USERS.assign(seen=pd.Timestamp("2026-05-01")))


def test_linear_encodes_known_and_unseen_categories():
    posterior = bb.Linear(USERS, arms=["a", "b"]).update(["a"] * 4, [1, 5, 2, 6], context=USERS)
    encoded = np.column_stack([stats.zscore(USERS["age"]), USERS["plan"] == "free", USERS["plan"] == "pro", [0] * 4])
    for row in (USERS.iloc[1], USERS.iloc[[1]], {"plan": "pro", "age": 30, "unused": 1}, [30, "pro"]):
        assert_allclose(
            get_first_arm_parameters(posterior.given(row)),
            solve_ridge_regression(encoded, np.array([1, 5, 2, 6]), encoded[1]),
        )
    new = {"age": 35, "plan": "team"}
    x = np.array([0, 0, 0, 1])
    assert_allclose(
        get_first_arm_parameters(posterior.given(new)), solve_ridge_regression(encoded, np.array([1, 5, 2, 6]), x)
    )
    updated = posterior.update("a", 9, context=new).given(new)
    assert_allclose(
        get_first_arm_parameters(updated), solve_ridge_regression(np.vstack([encoded, x]), np.array([1, 5, 2, 6, 9]), x)
    )


@pytest.mark.parametrize(
    ("features", "context", "message"),
    [
        (2, [1, 2, 3], "has 2 features"),
        (2, [1, np.nan], "a number, not nan"),
        (2, [1, 1e200], "below"),
        (2, None, "needs a context"),
        (USERS, {"age": 30}, "no 'plan'"),
        (USERS, {"age": np.nan, "plan": "pro"}, "'age' must be a finite number"),
        (USERS, {"age": "old", "plan": "pro"}, "'age' must be a finite number"),
        (USERS, {"age": 30, "plan": np.nan}, "'plan' must be a category"),
    ],
)
def test_agent_rejects_invalid_context_without_changing_state(features, context, message):
    agent = bb.Agent(bb.Linear(features, arms=2), Thompson())
    for call in (lambda: agent.choose(context=context), lambda: agent.update(0, 1, context=context)):
        with pytest.raises(bb.InputError, match=message):
            call()
    assert not agent.posterior.pulls.any()
    assert not agent.pending.any()


@pytest.mark.parametrize("x", [0.0, 3.0, 40.0])
def test_logistic_update_matches_exact_moments(x):
    prior = bb.Logistic(1, arms=2).update(0, 0, context=[1.0])
    before = prior.given([x])
    after = prior.update(0, 1, context=[x]).given([x])
    grid = before.loc[0] + before.scale[0] * np.linspace(-9, 9, 20_001)
    mass = stats.norm.pdf(np.linspace(-9, 9, 20_001))
    rate = special.expit(grid)
    assert_allclose(
        [before.mean()[0], before.std()[0] ** 2],
        [np.average(rate, weights=mass), np.cov(rate, aweights=mass, ddof=0)],
        rtol=1e-5,
    )
    assert_allclose(
        [after.loc[0], after.scale[0] ** 2],
        [np.average(grid, weights=mass * rate), np.cov(grid, aweights=mass * rate, ddof=0)],
        rtol=1e-5,
    )
    draws = after.sample(40_000, seed=0)
    assert_mean_close(draws.max(axis=1, keepdims=True) - draws, bb.expected_loss(after))


def test_logistic_weights_match_laplace_approximation():
    random = np.random.default_rng(0)
    contexts = random.normal(size=(5000, 2))
    rewards = random.random(5000) < special.expit(contexts @ [1, -2] - 1)
    design = np.insert(contexts, 0, 1, axis=1)
    mode = np.zeros(3)
    for _ in range(20):
        rate = special.expit(design @ mode)
        precision = (design.T * rate * (1 - rate)) @ design + np.eye(3) / 4
        mode += np.linalg.solve(precision, design.T @ (rewards - rate) - mode / 4)
    posterior = bb.Logistic(2, arms=1).update(np.zeros(5000, int), rewards, context=contexts)
    errors = np.diag(np.linalg.inv(precision)) ** 0.5
    assert_allclose((posterior.weights[0] - mode) / errors, 0, atol=0.5)
    assert_allclose(np.linalg.norm(posterior.covariance_factor[0], axis=1), errors, rtol=0.05)


@pytest.mark.parametrize(
    "prior",
    [bb.Linear(USERS, arms=2), bb.Logistic(USERS, arms=2), bb.Forgetting(bb.Linear(USERS, arms=2), 5)],
    ids=lambda model: type(model).__name__,
)
def test_simulate_contextual_regret_matches_agent(prior):
    labels = [0, 1, 0, 0]
    regrets = []
    for seed in range(60):
        agent = bb.Agent(prior, Thompson(), seed)
        mistakes = 0
        for row, label in list(zip(USERS.to_dict("records"), labels, strict=True)) * 8:
            arm = agent.choose(context=row)
            agent.update(arm, arm == label, context=row)
            mistakes += arm != label
        regrets.append(mistakes)
    env = bb.envs.Labelled(USERS, labels, shuffle=False)
    result = bb.simulate(Thompson(), env, prior, horizon=32, runs=1000, seed=0)["thompson"]
    assert_means_equal(result.regret, regrets)
    assert_allclose(result.regret + result.reward, 32)


def test_simulate_regret_uses_the_best_arm_for_each_context():
    env = bb.envs.Linear([[1, 0], [0, 1]], noise=0.5)
    result = bb.simulate(Uniform(), env, bb.Normal(0, 1, 1, arms=2), horizon=200, runs=256, seed=0)["uniform"]
    assert_mean_close(result.regret, 200 / np.pi**0.5)
    assert_allclose(bb.theory.regret_by_arm(result).sum(), result.regret.mean())
    with pytest.raises(bb.InputError, match="depend on a context"):
        bb.simulate(Gittins(), env, bb.Linear(2, arms=2), horizon=5)
    with pytest.raises(bb.InputError, match="context"):
        bb.simulate(Thompson(), bb.envs.Bernoulli([0.1, 0.2]), bb.Linear(2, arms=2), horizon=5)


def test_logistic_conditional_posterior_update_commutes_with_given():
    context = [0.5, -1.0]
    arms = [0, 1, 0]
    rewards = [1, 0, 1]
    conditional = bb.Logistic(2).given(context).update(arms, rewards)
    expected = bb.Logistic(2).update(arms, rewards, [context] * 3).given(context)
    assert_allclose([conditional.mean(), conditional.std()], [expected.mean(), expected.std()])
