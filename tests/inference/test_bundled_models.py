"""The bundled NumPyro models."""

import calibration
import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from scipy import special, stats

import bayesbandit as bb

EVERY_MODEL = pytest.mark.parametrize("model", [getattr(bb.models, name) for name in bb.models.__all__])


@EVERY_MODEL
def test_calibration_passes_the_posterior_and_rejects_a_wrong_width(model):
    (exact, narrow, wide), poor_count = calibration.compute_ranks(model, 120, width_factors=(1, 1 / 1.5, 1.5))
    assert calibration.compute_uniformity_p_value(exact) > 0.001
    assert calibration.compute_uniformity_p_value(narrow) < 0.001
    assert calibration.compute_uniformity_p_value(wide) < 0.001
    assert poor_count <= 2


@EVERY_MODEL
def test_mean_is_the_expected_reward_and_has_a_variance(model):
    means, rewards = calibration.sample_prior_predictive(model)
    rewards = rewards[:, calibration.ARM == 0]
    scale = rewards.std(axis=1).clip(1e-3) if rewards.min() < 0 else np.sqrt(means[:, 0] * (1 + means[:, 0]))
    scores = (rewards.mean(axis=1) - means[:, 0]) / scale
    assert abs(scores.mean()) < 5 * scores.std() / len(scores) ** 0.5
    # Without a variance, one draw would dwarf the rest.
    assert np.abs(means - np.median(means)).max() < 1000 * stats.iqr(means)


@pytest.mark.parametrize(
    ("model", "values", "rewards", "expected"),
    [
        (
            bb.models.student_t,
            {"mean": 2, "excess_width": 2.997, "excess_degrees": 1.5},
            [-40, 2.5],
            stats.t(3.5, 2, 3).logpdf,
        ),
        (bb.models.negative_binomial, {"mean": 6, "concentration": 2}, [0, 70], stats.nbinom(2, 0.25).logpmf),
        (
            bb.models.hurdle_lognormal,
            {"rate": 0.2, "order": 30, "log_variance": 0.25},
            [0, 50],
            lambda x: np.log([0.8, 0.2 * stats.lognorm(0.5, 0, 30 * np.exp(-0.125)).pdf(x[1])]),
        ),
    ],
)
def test_custom_density_matches_scipy(model, values, rewards, expected):
    with jax.enable_x64():
        given = handlers.substitute(model, {name: np.array([value], float) for name, value in values.items()})
        site = handlers.trace(given).get_trace(np.zeros(2, int), np.array(rewards), n_arms=1)["reward"]
        assert_allclose(site["fn"].log_prob(site["value"]), expected(np.array(rewards)), rtol=1e-10)


def test_hierarchical_binomial_matches_grid_integration():
    successes, trials = np.array([0, 1, 4, 9, 30, 2, 0, 55]), np.array([20, 19, 20, 24, 200, 10, 3, 400])
    center, between = np.meshgrid(np.linspace(-5, 1, 120), np.linspace(0.01, 4, 120))
    z = np.linspace(-6, 6, 241)[:, None, None, None]
    rate = special.expit(center[..., None] + between[..., None] * z)
    mass = stats.norm.pdf(z) * stats.binom.pmf(successes, trials, rate)
    evidence = mass.sum(axis=0) + 1e-300
    weight = stats.norm.pdf(center, 0, 2.5) * stats.halfnorm.pdf(between) * evidence.prod(axis=-1)
    expected = np.tensordot(weight, (mass * rate).sum(axis=0) / evidence, 2) / weight.sum()

    posterior = bb.fit(bb.models.hierarchical_binomial, range(8), successes, trials=trials)
    assert_allclose((posterior.mean() - expected) / posterior.std(), 0, atol=0.08)
    assert posterior.pulls.tolist() == trials.tolist()
    assert not posterior.independent


def test_hierarchical_normal_matches_grid_integration():
    effect, se = np.array([12.0, -4, 3, 30, 7]), np.array([6.0, 9, 3, 14, 5])
    center, between = (axis[..., None] for axis in np.meshgrid(np.linspace(-25, 30, 100), np.linspace(0.1, 120, 600)))
    weight = stats.norm.pdf(center, 0, 5) * stats.cauchy.pdf(between, 0, 5)
    weight *= stats.norm.pdf(effect, center, np.hypot(se, between)).prod(axis=-1, keepdims=True)
    shrunk = center + (effect - center) * between**2 / (between**2 + se**2)

    posterior = bb.fit(
        bb.models.hierarchical_normal, range(5), effect, se=se, scale=5.0, spread=5.0, spread_degrees=1.0
    )
    assert_allclose(
        (posterior.mean() - (weight * shrunk).sum(axis=(0, 1)) / weight.sum()) / posterior.std(), 0, atol=0.08
    )
    with pytest.raises(bb.InputError, match="Some rows have se="):
        posterior.update(0, 3.0)
    with pytest.raises(bb.InputError, match="has no se="):
        bb.simulate(bb.policies.Thompson(), bb.envs.FromPrior(posterior), posterior, horizon=2)


def build_revenue_table(unit):
    sales = {"none": [], "one": [40.0], "many": np.random.default_rng(0).lognormal(3, 0.5, 60)}
    rows = [
        (arm, unit * amount) for arm, amounts in sales.items() for amount in [*amounts, *[0] * (400 - len(amounts))]
    ]
    return pd.DataFrame(rows, columns=["arm", "revenue"])


def test_decide_is_invariant_to_the_unit_and_needs_no_sale():
    dollars, cents = (bb.decide(build_revenue_table(unit), model="hurdle_lognormal") for unit in (1, 1e4))
    assert_allclose((cents.posterior.mean() / 1e4 - dollars.posterior.mean()) / dollars.posterior.std(), 0, atol=0.1)
    assert dollars.leader == "many"
    assert (dollars.table["high"][["none", "one"]] < 0.4 * dollars.table["mean"]["many"]).all()
    assert (dollars.posterior.std() < 3 * dollars.posterior.mean()).all()
    assert "fewer than 10 non-zero" in dollars.doubt
    assert not dollars.to_dict()["misfits"]


def test_decide_names_no_winner_if_the_model_misses_a_mean():
    """The lognormal puts the first arm's mean, 50.5, near 140, and so ahead of the second's 70."""
    prices = {"two prices": [1, 100] * 500, "steady": [60, 80] * 500}
    report = bb.decide(pd.DataFrame(prices), arm_columns=list(prices), model=bb.models.lognormal)
    assert (report.leader, report.winner) == ("two prices", None)
    assert "cannot reproduce the observed mean of two prices: it is 50.50" in str(report)
    assert len(report.to_dict()["misfits"]) == 1


def test_negative_binomial_density_is_poisson_at_a_vast_concentration():
    counts = np.arange(8.0)
    parameters = {"mean": np.array([2.0]), "concentration": np.array([3e16])}
    with jax.enable_x64():
        model = numpyro.handlers.substitute(bb.models.negative_binomial, parameters)
        site = numpyro.handlers.trace(model).get_trace(np.zeros(8, int), counts, n_arms=1)["reward"]
        log_probabilities = np.asarray(site["fn"].log_prob(counts))
    np.testing.assert_allclose(log_probabilities, stats.poisson.logpmf(counts, 2), atol=1e-4)
