"""Fits and their updates, against conjugate posteriors and closed forms."""

import json
from functools import cache
from pathlib import Path

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import numpyro_models
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro_models import assert_same_moments, beta_bernoulli, build_conjugate_reference, normal
from scipy import special, stats
from statistical_assertions import assert_frequency_close, assert_mean_close

import bayesbandit as bb
from bayesbandit.policies import BayesOptimal, BayesUCB, Thompson, Uniform

ARMS = ["a", "b", "c"]
CONJUGATE_MODELS = pytest.mark.parametrize("model", [beta_bernoulli, normal])


def generate_rows(model, row_count):
    generator = np.random.default_rng(row_count)
    arm = generator.integers(3, size=row_count)
    mean = np.array([0.4, 0.45, 0.55])[arm]
    return arm, generator.normal(mean, 1.5) if model is normal else (generator.random(row_count) < mean).astype(float)


@cache
def fit_small_table(model):
    return bb.fit(model, *generate_rows(model, 15), arms=ARMS)


def compute_bonus(posterior, **future):
    return bb.gittins_index(posterior, **future) - posterior.mean()


@CONJUGATE_MODELS
def test_fit_decisions_match_conjugate_posterior(model):
    posterior = fit_small_table(model)
    exact = build_conjugate_reference(posterior)
    errors = posterior.standings_error()
    assert_allclose((bb.prob_best(posterior) - bb.prob_best(exact)) / errors.prob_best, 0, atol=4.5)
    assert_allclose((bb.expected_loss(posterior) - bb.expected_loss(exact)) / errors.expected_loss, 0, atol=4.5)
    assert_allclose(errors.prob_best, np.sqrt(bb.prob_best(exact) * (1 - bb.prob_best(exact)) / 8000), rtol=0.6)
    assert_allclose(bb.lift(posterior).difference.high, bb.lift(exact).difference.high, atol=0.2 * exact.std().max())
    probabilities = Thompson().probabilities(bb.policies.Belief.of(posterior, available=[0, 2]))
    assert_allclose(probabilities[[0, 2]], bb.prob_best(exact.take([0, 2])), atol=0.03)


@CONJUGATE_MODELS
def test_fit_solvers_match_conjugate_posterior(model):
    posterior = fit_small_table(model)
    exact = build_conjugate_reference(posterior)
    for future in ({"discount": 0.95}, {"horizon": 20}, {"discount": 0.9, "minimize": True}):
        assert_allclose(compute_bonus(posterior, **future), compute_bonus(exact, **future), rtol=0.05)
    pair = posterior.take(np.array([1, 2]))
    exact_pair = exact.take(np.array([1, 2]))
    assert_allclose(bb.solve(pair, 8).value, bb.solve(exact_pair, 8).value, atol=8 * 0.04 * exact.std().max())
    assert_allclose(bb.value_of_information(pair, 8), bb.value_of_information(exact_pair, 8), rtol=0.15, atol=0.003)
    assert_array_equal(
        bb.solve(pair, 8).policy.probabilities(pair.update(0, 1)),
        bb.solve(exact_pair, 8).policy.probabilities(exact_pair.update(0, 1)),
    )


@CONJUGATE_MODELS
def test_update_one_row_at_a_time_matches_exact_posterior_without_compiling(model, caplog):
    posterior = bb.fit(model, arms=ARMS).update(0, 1)
    with jax.log_compiles():
        for arm, reward in zip(*generate_rows(model, 1000), strict=True):
            posterior = posterior.update(arm, reward)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1.0)
        assert "Compiling" in caplog.text  # the positive control
    assert_same_moments(posterior, build_conjugate_reference(posterior))
    assert len(np.unique(posterior.sample(4000, seed=0)[:, 0])) > 2000


def test_update_with_outlier_and_many_repeats_keeps_particles_diverse():
    posterior = fit_small_table(normal).update("b", 500.0).update("a", 3.0, repeats=10**6)
    assert_same_moments(posterior, build_conjugate_reference(posterior))


def test_update_outside_support_is_refused():
    with pytest.raises(bb.InputError, match="reward 2 of arm 'c'"):
        fit_small_table(beta_bernoulli).update(["a", "c"], [1, 2])
    with pytest.raises(bb.InputError, match="cannot learn from Gaussian"):
        bb.simulate(Thompson(), bb.envs.Gaussian([0, 1, 2]), fit_small_table(beta_bernoulli), horizon=5)


def test_exchangeable_arms_hold_equal_particles_and_independent_draws():
    prior = bb.fit(normal, arms=3)
    posterior = prior.update([0, 0, 2], [0.3, 2.0, 2.3]).update(1, 2.0).update(1, 0.3)
    assert posterior.mean()[0] == posterior.mean()[1] != posterior.mean()[2]
    assert_array_equal(*bb.gittins_index(posterior, 0.9)[:2])
    assert_allclose(bb.prob_best(posterior), bb.prob_best(build_conjugate_reference(posterior)), atol=0.025)
    assert abs(np.corrcoef(posterior.joint_draws())[0, 1]) < 0.06
    later = posterior.update(1, -4.0)
    assert later.mean()[0] == posterior.mean()[0]
    assert_same_moments(later, build_conjugate_reference(later))


def test_simulate_regret_matches_conjugate_posterior():
    prior = bb.fit(beta_bernoulli, arms=ARMS)
    exact = bb.Beta(1, 1, ARMS)
    policies = [Thompson(), BayesUCB()]
    actual = bb.simulate(policies, bb.envs.FromPrior(prior), prior, horizon=40, runs=2000, seed=0)
    expected = bb.simulate(policies, bb.envs.FromPrior(exact), exact, horizon=40, runs=50_000, seed=0)
    for name, result in actual.items():
        assert_allclose(result.regret.mean(), expected[name].regret.mean(), atol=3.5 * result.regret.std() / 2000**0.5)
    optimal = bb.simulate(BayesOptimal(), bb.envs.FromPrior(prior), prior, horizon=6, runs=900, seed=0)["bayes-optimal"]
    assert_allclose(optimal.reward.mean(), bb.solve(exact, 6).value, atol=4 * optimal.reward.std() / 30)


def shared_level(arm, reward=None, *, n_arms):
    """One parameter for each arm, and yet dependent."""
    mean = numpyro.sample("mean", dist.MultivariateNormal(jnp.zeros(n_arms), 9 + jnp.eye(n_arms)))
    numpyro.sample("reward", dist.Normal(mean[arm], 1), obs=reward)


def test_dependent_arms_use_joint_draws_and_solvers_refuse_them():
    posterior = bb.fit(shared_level, arms=2).update([0, 0, 1], [2.0, 3.0, 1.0])
    covariance = np.linalg.inv(np.linalg.inv(9 + np.eye(2)) + np.diag([2, 1]))
    mean = covariance @ [5, 1]
    gap = stats.norm(mean[1] - mean[0], np.sqrt([1, -1] @ covariance @ [1, -1]))
    assert_allclose(bb.prob_best(posterior)[0], gap.cdf(0), atol=0.025)
    assert_allclose(bb.lift(posterior).difference.high[1], gap.ppf(0.975), atol=0.15)
    for solver in (bb.solve, bb.upper_bound, bb.value_of_information, lambda p, _: bb.gittins_index(p, 0.9)):
        with pytest.raises(bb.InputError, match=r"marginals\(\)"):
            solver(posterior, 5)
    assert "approximation" in repr(posterior.marginals())
    exact = bb.Normal(mean, np.diag(covariance) ** 0.5, 1)
    assert_allclose(compute_bonus(posterior.marginals(), discount=0.9), compute_bonus(exact, discount=0.9), rtol=0.07)


def test_simulate_compiles_one_loop_for_two_policies_and_stops_as_the_exact_posterior_does():
    prior = bb.fit(shared_level, arms=2)
    rule = bb.stopping.ProbBest(0.9, every=6)
    events = []

    def record_event(event, _seconds, fun_name=None, **_):
        events.append((event.rpartition("/")[2], fun_name))

    jax.monitoring.register_event_duration_secs_listener(record_event)
    try:
        policies = [Thompson(), Uniform()]
        results = bb.simulate(policies, bb.envs.FromPrior(prior), prior, horizon=6, runs=2000, stop=rule, seed=0)
    finally:
        jax.monitoring.unregister_event_duration_listener(record_event)
    assert events.count(("backend_compile_duration", "jit(run_steps)")) == 1

    result = results["uniform"]
    assert_mean_close(result.regret, 6 / np.pi**0.5)
    # Given the pulls, the posterior mean of the arms' difference is normal, with the variance that the rewards explain.
    firing_probability = 0
    for pull_count in range(7):
        covariance = np.linalg.inv(np.linalg.inv(9 + np.eye(2)) + np.diag([pull_count, 6 - pull_count]))
        variance = [1, -1] @ covariance @ [1, -1]
        boundary = stats.norm.ppf(0.9) * (variance / (2 - variance)) ** 0.5
        firing_probability += stats.binom.pmf(pull_count, 6, 0.5) * 2 * stats.norm.sf(boundary)
    assert_frequency_close((result.selected_arm >= 0).mean(), firing_probability, 2000, allowed_bias=0.01)
    assert results["thompson"].regret.mean() < 0.8 * result.regret.mean()


def saturating_response(arm, reward=None, *, n_arms):
    """Its posterior is curved, so that successive draws are correlated under any mass matrix."""
    doses = jnp.array([0.0, 5, 25, 50, 100])
    baseline = numpyro.sample("baseline", dist.Normal(0, 2))
    maximum = numpyro.sample("maximum", dist.Normal(0, 3))
    midpoint = numpyro.sample("midpoint", dist.LogNormal(3, 1))
    mean = numpyro.deterministic("mean", baseline + maximum * doses / (midpoint + doses))
    numpyro.sample("reward", dist.Normal(mean[arm], 1), obs=reward)


def test_fit_extends_and_thins_correlated_chains():
    arm = np.arange(60) % 5
    reward = np.random.default_rng(1).normal(np.array([0, 0.5, 1.2, 1.5, 1.7])[arm])
    posterior = bb.fit(saturating_response, arm, reward)
    assert posterior.diagnostics.draws == 8000
    assert posterior.diagnostics.ess > 4000


def test_fit_that_stays_poor_raises_and_still_exports():
    def mirrored(arm, reward=None, *, n_arms):
        root = numpyro.sample("root", dist.Normal(0, 1).expand([n_arms]))
        numpyro.sample("reward", dist.Normal(numpyro.deterministic("mean", root**2)[arm], 0.01), obs=reward)

    with pytest.raises(bb.FitError, match=r"R-hat is .* Try") as caught:
        bb.fit(mirrored, range(4), [1.0] * 4, draws=200)
    assert az.rhat(caught.value.posterior.to_arviz())["root"].max() > 1.2


def test_fit_weighs_distant_modes_of_nested_mixture_prior():
    def distant_modes(arm, reward=None, *, n_arms):
        components = dist.Beta(jnp.array([20.0, 200]), jnp.array([980.0, 800]))
        mixture = dist.MixtureSameFamily(dist.Categorical(jnp.ones(2) / 2), components)
        mean = numpyro.sample("mean", mixture.expand([n_arms]).to_event(1))
        numpyro.sample("reward", dist.Bernoulli(mean[arm]), obs=reward)

    weights = np.exp(special.betaln([20, 200], [990, 810]) - special.betaln([20, 200], [980, 800]))
    expected = [weights @ [20 / 1010, 200 / 1010] / weights.sum(), 0.11]
    assert_allclose(bb.fit(distant_modes, [0] * 10, [0] * 10, arms=2).mean(), expected, atol=0.005)


def test_columns_keep_their_dtype_and_masked_rows_are_not_exported():
    def flagged(arm, reward=None, *, n_arms, bot=False, level=0.5):
        mean = numpyro.sample("mean", dist.Normal(0, 2).expand([n_arms]))
        with numpyro.handlers.mask(mask=~jnp.asarray(bot)):
            numpyro.sample("reward", dist.Normal(mean[arm] + level, 1), obs=reward)

    posterior = bb.fit(flagged, [0, 0, 0], [2.0, 90, 2], bot=[False, True, False], level=[1, 1, 1], draws=500)
    assert_allclose(posterior.mean(), 2 / 2.25, atol=0.07)
    assert posterior.to_arviz().log_likelihood["observation"].to_numpy().tolist() == [0, 2]
    assert_allclose(posterior.update(0, 4.5, repeats=100).mean(), 402 / 102.25, atol=0.02)  # at the default level


def test_commands_take_a_users_model(command):
    Path("r.csv").write_text("arm,visitors,conversions\nold,100,12\nnew,100,18\nworst,100,0\n")
    model = f"{numpyro_models.__file__}:beta_bernoulli"
    status, output, _ = command("decide", "r.csv", "--model", model, "--json", "--plot", "p.png")
    report = json.loads(output)
    assert (status, report["model"], report["leader"], report["misfits"]) == (0, "beta_bernoulli", "new", [])
    assert abs(report["arms"][0]["prob_best"] - 0.879396) < 4.5 * report["arms"][0]["prob_best_se"] < 0.03
    assert report["diagnostics"]["r_hat"] < 1.01
    status, output, _ = command("compare", "r.csv", "--model", model, "--policy", "thompson", "--runs", 32, "--json")
    thompson, uniform = json.loads(output)["policies"]
    assert thompson["regret"] < uniform["regret"]
    for argument, message in [
        ("studentt", "Did you mean 'student_t'"),
        ("no.py:f", "no.py is not"),
        (model + "x", "Did you mean"),
    ]:
        status, _, error = command("decide", "r.csv", "--model", argument)
        assert status == 2
        assert message in error
