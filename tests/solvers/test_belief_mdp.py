import numpy as np
import pytest
import solver_oracles as oracles
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from statistical_assertions import assert_mean_close

import bayesbandit as bb
from bayesbandit.policies import BayesOptimal, Belief, FiniteHorizonIndex, IndexPolicy, Thompson, Uniform
from bayesbandit.solvers.backward_induction import BeliefMDP
from bayesbandit.solvers.kernels.expected_maximum import compute_expected_beta_maximum

UNIFORM_PRIOR = bb.Beta(1, 1, arms=2)
pseudo_counts = st.sampled_from([0.3, 1.0, 2.5, 7.0])
discounts = st.sampled_from([1.0, 0.8, 0.0])


def generate_concentrations(outcome_count, max_arm_count):
    return st.lists(st.tuples(*[pseudo_counts] * outcome_count), min_size=1, max_size=max_arm_count)


def build_beta(concentrations):
    return bb.Beta(*np.transpose(concentrations)[::-1])


def test_solve_matches_known_values():
    assert_allclose(
        [bb.solve(UNIFORM_PRIOR, 2).value, bb.solve(UNIFORM_PRIOR, 10).value], [13 / 12, 16861 / 2800], rtol=1e-14
    )
    assert_allclose(bb.solve(bb.Beta([11, 1], [9, 1]), 5).action_values, [24299 / 8400, 1777 / 600], rtol=1e-14)


def test_solve_matches_published_design_at_horizon_60():
    """Jacko, arXiv:1906.10173."""
    solution = bb.solve(UNIFORM_PRIOR, 60)
    assert_allclose(solution.value, 38.562343246635564, atol=1e-11, rtol=0)
    assert_allclose(
        bb.evaluate(solution.policy, UNIFORM_PRIOR, 60, means=[0.3, 0.5]), 27.667781619675154, atol=1e-9, rtol=0
    )
    assert_allclose(
        bb.reward_variance(solution.policy, UNIFORM_PRIOR, 60, means=[0.3, 0.5]), 23.650456467947016, atol=1e-9, rtol=0
    )


@given(generate_concentrations(2, 4), st.integers(1, 6), discounts, st.sampled_from([1, -1]))
def test_solve_beta_matches_enumeration(concentrations, horizon, discount, sign):
    solution = bb.solve(build_beta(concentrations), horizon, discount=discount, minimize=sign < 0)
    assert_allclose(
        sign * solution.action_values,
        oracles.compute_action_values(concentrations, (0, sign), horizon, discount),
        atol=1e-12,
    )
    policy_value = bb.evaluate(
        solution.policy, build_beta(concentrations), horizon, discount=discount, minimize=sign < 0
    )
    assert_allclose(policy_value, solution.value, atol=1e-12)


@given(generate_concentrations(3, 3), st.integers(1, 5), discounts)
def test_solve_dirichlet_matches_enumeration(concentrations, horizon, discount):
    expected = oracles.compute_action_values(concentrations, (2, -1, 5), horizon, discount)
    posterior = bb.Dirichlet(concentrations, [2, -1, 5])
    assert_allclose(bb.solve(posterior, horizon, discount=discount).action_values, expected, atol=1e-12)
    assert_allclose(
        bb.evaluate(BayesOptimal(discount), posterior, horizon, discount=discount), expected.max(), atol=1e-12
    )


@given(
    st.tuples(pseudo_counts, pseudo_counts),
    st.tuples(pseudo_counts, pseudo_counts),
    st.booleans(),
    st.integers(2, 90),
    discounts,
)
def test_two_arm_kernel_matches_joint_induction(first, second, equal, horizon, discount):
    concentrations = [first, first if equal else second]
    posterior = build_beta(concentrations)
    solution = bb.solve(posterior, horizon, discount=discount)
    rng = np.random.default_rng(0)
    counts = rng.multinomial(rng.integers(horizon, size=3000), rng.dirichlet(np.ones(4), 3000))
    states = Belief(posterior.update_from_counts(counts.T.reshape(2, 2, -1)), None)
    probabilities = solution.policy.probabilities(states)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BeliefMDP, "_get_two_beta_arms", lambda self: None)
        expected = bb.solve(posterior, horizon, discount=discount)
        assert_allclose(probabilities, expected.policy.probabilities(states))
    assert_allclose(solution.action_values, expected.action_values, rtol=1e-12)


def test_solution_policy_two_arms_attains_value_at_horizon_400():
    solution = bb.solve(UNIFORM_PRIOR, 400)
    environment = bb.envs.FromPrior(UNIFORM_PRIOR)
    result = bb.simulate(solution.policy, environment, UNIFORM_PRIOR, horizon=400, runs=40_000, seed=0)
    assert_mean_close(result["bayes-optimal"].regret, 400 * 2 / 3 - solution.value)


def test_policy_table_supports_more_than_eight_arms():
    posterior = bb.Beta([1, 1, 1, 1, 1, 1, 1, 1, 2], 2)
    assert_allclose(
        bb.evaluate(BayesOptimal(), posterior, 4),
        oracles.compute_action_values([(2, 1)] * 8 + [(2, 2)], (0, 1), 4).max(),
    )


def assert_action_values_close(posterior, horizon, expected, rtol):
    """Compare with a tolerance that is relative to the optimum's gain over the greedy value."""
    greedy = horizon * posterior.mean().max()
    assert_allclose(bb.solve(posterior, horizon).action_values, expected, rtol=0, atol=rtol * (expected.max() - greedy))


def test_solve_normal_matches_convolution():
    assert_action_values_close(
        bb.Normal([0.2, 0], [0.5, 1], 1.5), 20, oracles.compute_normal_action_values((0.2, 0), (0.5, 1), 1.5, 20), 1e-3
    )


def test_solve_gamma_matches_enumeration():
    assert_action_values_close(
        bb.Gamma([2, 9], [1, 4]), 12, oracles.compute_gamma_action_values((2, 1), (9, 4), 12, 300), 1e-3
    )


def test_solve_unknown_variance_matches_nested_quadrature():
    arms = (0.2, 2, 3, 2), (0, 1, 2, 3)
    assert_action_values_close(
        bb.NormalInverseGamma(*np.transpose(arms)),
        3,
        oracles.compute_student_action_values(*arms, node_count=600),
        1e-2,
    )


@pytest.mark.parametrize(
    "posterior",
    [
        bb.Normal([1, 0], [1, 2], 2),
        bb.Gamma([2, 9], [1, 4]),
        bb.NormalInverseGamma([0.3, 0], 1, 3, [1, 4]),
        bb.Dirichlet([[1, 1, 1], [3, 1, 2]], [1, 2, 5]),
    ],
    ids=lambda posterior: type(posterior).__name__,
)
def test_solution_policy_attains_value_in_simulation(posterior):
    solution = bb.solve(posterior, 6)
    regret = bb.simulate(solution.policy, bb.envs.FromPrior(posterior), posterior, horizon=6, runs=100_000, seed=0)[
        "bayes-optimal"
    ].regret
    best = 6 * (posterior.mean() + bb.expected_loss(posterior))[0]
    assert_mean_close(best - regret, solution.value)


def test_solution_policy_rejects_other_problems():
    policy = bb.solve(UNIFORM_PRIOR, 5).policy
    assert_allclose(policy.probabilities(UNIFORM_PRIOR.update(1, 1)), [0, 1])
    with pytest.raises(bb.InputError, match="another prior"):
        policy.probabilities(bb.Beta([1.5, 1], [0.5, 1]))
    with pytest.raises(bb.InputError, match="minimize=False"):
        bb.evaluate(policy, UNIFORM_PRIOR, 5, minimize=True)
    with pytest.raises(bb.InputError, match="solved to horizon 5"):
        bb.simulate(policy, bb.envs.FromPrior(UNIFORM_PRIOR), UNIFORM_PRIOR, horizon=6)


def test_value_of_information_matches_enumeration():
    concentrations = [(9, 11), (1, 1)]
    expected = (
        oracles.compute_action_values(concentrations, (0, 1), 5)
        - [0.55, 0.5]
        - oracles.compute_action_values(concentrations, (0, 1), 4).max()
    )
    assert_allclose(bb.value_of_information(build_beta(concentrations), 5), expected, atol=1e-12)
    assert_allclose(bb.value_of_information(build_beta(concentrations), 1), 0)


@pytest.mark.parametrize("concentrations", [[(1, 1), (3, 2)], [(1, 1), (3, 2), (2, 2)]], ids=len)
def test_evaluate_thompson_matches_recursion(concentrations):
    nodes, masses = np.polynomial.legendre.leggauss(20)  # expected for these polynomials

    def compute_probabilities(state, remaining):
        arms = stats.beta(state[:, 1:], state[:, :1])
        cdf = arms.cdf((nodes + 1) / 2)
        return (arms.pdf((nodes + 1) / 2) * cdf.prod(axis=0) / cdf) @ masses / 2

    assert_allclose(
        bb.evaluate(Thompson(), build_beta(concentrations), 5, discount=0.9),
        oracles.compute_policy_value(compute_probabilities, concentrations, (0, 1), 5, 0.9),
        rtol=1e-9,
    )


def test_evaluate_finite_horizon_index_matches_recursion():
    def compute_probabilities(state, remaining):
        index = np.array(
            [
                oracles.compute_beta_index(successes, failures, 1, remaining)
                if remaining > 1
                else successes / (successes + failures)
                for failures, successes in state
            ]
        )
        return np.isclose(index, index.max()) / np.isclose(index, index.max()).sum()

    concentrations = [(1, 1), (3, 4)]
    assert_allclose(
        bb.evaluate(FiniteHorizonIndex(), build_beta(concentrations), 7),
        oracles.compute_policy_value(compute_probabilities, concentrations, (0, 1), 7),
    )


def test_evaluate_supports_unbatched_policy():
    class RoundRobin(IndexPolicy):
        def index(self, belief):
            return np.arange(2) == belief.pulls.sum() % 2

    assert_allclose(bb.evaluate(RoundRobin(), UNIFORM_PRIOR, 5, means=[0.1, 0.7]), 3 * 0.1 + 2 * 0.7)
    assert_allclose(bb.reward_variance(Uniform(), UNIFORM_PRIOR, 5, means=[0.1, 0.7]), 5 * 0.4 * 0.6)


@settings(max_examples=12)
@given(generate_concentrations(2, 4), st.integers(1, 8), discounts, st.sampled_from([1, -1]))
def test_upper_bound_is_at_least_the_optimum(concentrations, horizon, discount, sign):
    optimum = oracles.compute_action_values(concentrations, (0, sign), horizon, discount).max()
    assert (
        optimum - 1e-9
        <= sign * bb.upper_bound(build_beta(concentrations), horizon, discount=discount, minimize=sign < 0)
        <= optimum + 0.08 * horizon
    )


def test_upper_bound_is_tight_with_many_arms():
    posterior = bb.Beta(1, 1, arms=10)
    assert 0 < bb.upper_bound(posterior, 7) - bb.solve(posterior, 7).value < 0.01


def test_optimal_test_size_matches_published_value():
    """Feit and Berman (2019), Table 1."""
    assert bb.optimal_test_size(bb.Normal(0.68, 0.03, (0.68 * 0.32) ** 0.5, arms=2), 100_000) == 2284


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("alpha", "beta_", "horizon"), [([1, 1], [1, 1], 500), ([12, 3], [88, 17], 4000), ([900, 100], [100, 900], 50)]
)
def test_optimal_test_size_matches_enumeration(alpha, beta_, horizon, sign):
    def compute_total_reward(size):
        successes = np.arange(size + 1)
        probabilities = [stats.betabinom.pmf(successes, size, a, b) for a, b in zip(alpha, beta_, strict=True)]
        mean = [sign * (a + successes) / (a + b + size) for a, b in zip(alpha, beta_, strict=True)]
        return (
            size * (probabilities[0] @ mean[0] + probabilities[1] @ mean[1])
            + (horizon - 2 * size) * probabilities[0] @ np.maximum.outer(*mean) @ probabilities[1]
        )

    actual = bb.optimal_test_size(bb.Beta(alpha, beta_), horizon, minimize=sign < 0)
    assert_allclose(
        compute_total_reward(actual), max(map(compute_total_reward, range(min(horizon // 2, 400)))), rtol=1e-5
    )


@pytest.mark.parametrize("concentration", [(0.02, 0.1), (0.5, 0.5), (0.1, 30)])
@pytest.mark.parametrize("size", [10**5, 10**8])
def test_beta_transition_of_a_large_batch_has_the_distribution_of_the_prior(concentration, size):
    process = bb.Beta(*concentration, arms=1).get_mean_process().process[:, None]
    increments, weights, _ = process.discretize_transition(process.get_initial_mean(), 0, size, 2001)
    alpha, beta_ = concentration
    mean = alpha / (alpha + beta_)
    expected = mean * (stats.beta.sf(mean, alpha + 1, beta_) - stats.beta.sf(mean, alpha, beta_))
    assert_allclose((weights * increments.clip(0)).sum(), expected, rtol=0.003)


@settings(max_examples=40)
@given(
    st.lists(st.tuples(*[st.sampled_from([0.05, 1.0, 7.5, 400.0])] * 2), min_size=1, max_size=6), st.integers(1, 300)
)
def test_compute_expected_beta_maximum_matches_product_of_cdfs(parameters, size):
    alpha, beta_ = np.array(parameters).T.copy()
    multiplicities = 1 + np.arange(len(alpha)) % 2
    successes = np.arange(size + 1)[:, None]
    means = (alpha + successes) / (alpha + beta_ + size)
    points = np.unique(means)
    cdfs = ((means <= points[:, None, None]) * stats.betabinom.pmf(successes, size, alpha, beta_)).sum(axis=1)
    expected = points @ np.diff((cdfs**multiplicities).prod(axis=1), prepend=0) - (alpha / (alpha + beta_)).max()
    assert_allclose(compute_expected_beta_maximum(alpha, beta_, multiplicities, size), expected, atol=1e-10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: bb.solve(bb.Beta(1, 1, arms=10), 100),
            r"10 arms to horizon 100 needs 2.5e\+22 states.*FiniteHorizonIndex",
        ),
        (lambda: bb.solve(UNIFORM_PRIOR, 10**9), "states"),
        (lambda: bb.solve(bb.Beta(1, 1, arms=100_000), 10**6), "over 1e300"),
        (lambda: bb.solve(bb.Normal(0, 1, 1, arms=5), 50), "states"),
        (lambda: bb.solve(UNIFORM_PRIOR, 20, max_states=100), "limit: 100"),
        (lambda: BayesOptimal().prepare(Belief.of(bb.Beta(1, 1, arms=3), horizon=85)), "Storing the policy"),
        (lambda: bb.solve(UNIFORM_PRIOR, 0), "horizon"),
        (lambda: bb.solve(bb.NormalInverseGamma(0, 1, 0.4, 1, arms=2), 3), "finite mean"),
        (lambda: bb.evaluate(Thompson(), UNIFORM_PRIOR, 1000), "Use simulate"),
        (lambda: bb.evaluate(Thompson(), bb.Normal(0, 1, 1, arms=2), 3), "Use simulate"),
        (lambda: bb.evaluate(Thompson(), UNIFORM_PRIOR, 3, means=[0.5]), "one for each arm"),
        (lambda: BayesOptimal().probabilities(Belief.of(UNIFORM_PRIOR)), "needs a horizon"),
    ],
)
def test_solvers_reject_invalid_problems(call, message):
    with pytest.raises(bb.InputError, match=message):
        call()
