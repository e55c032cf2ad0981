import io
import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statistical_assertions import assert_estimate_close
from table_helpers import build_count_table, build_user_table
from verdict_scenarios import sample_sparse_revenue

import bayesbandit as bb
from bayesbandit.analysis.value_of_information import _select_contenders

# Cookie Cats (Tactile Entertainment): players retained after seven days.
GATES = pd.DataFrame({"version": ["gate_40", "gate_30"], "players": [45_489, 44_700], "retained": [8279, 8502]})


def test_decide_matches_exact_values_on_cookie_cats():
    report = bb.decide(GATES)
    assert (report.leader, report.winner, report.posterior.arms) == ("gate_30", "gate_30", ("gate_30", "gate_40"))
    assert_allclose(report.table["prob_best"].iloc[0], 0.999222661, atol=1e-9)
    assert_allclose(report.table["expected_loss"], [5.478e-7, 8.20173e-3], rtol=1e-4)
    assert_allclose(report.table.loc["gate_40", ["low", "high"]], stats.beta(8280, 37211).interval(0.95))
    assert "gate_30 wins: its chance of being best is 99.92%" in str(report)
    assert bb.decide(GATES, minimize=True).winner == "gate_40"


def test_decide_rows_and_counts_agree():
    by_user = bb.decide(build_user_table(a=[1] * 12 + [0] * 88, b=[1] * 18 + [0] * 82))
    assert by_user.to_dict() == bb.decide(build_count_table(a=(12, 100), b=(18, 100))).to_dict()
    assert (by_user.leader, by_user.winner) == ("b", None)
    assert "too early" in str(by_user)


def test_decide_lead_from_the_prior_does_not_win():
    report = bb.decide(build_count_table(new=(0, 4), old=(100, 10_000)), final=True, level=0.9)
    assert report.table.loc["new", "prob_best"] > 0.95
    assert report.winner is None
    assert "pooled mean" in report.doubt


def test_decide_sorts_arms_and_finds_the_control():
    report = bb.decide(build_count_table(v10=(5, 50), v2=(9, 50), Control=(7, 50), b=(1, 50)))
    assert list(report.table.index) == ["b", "Control", "v2", "v10"]
    assert report.table.loc["Control", "lift"] == 0
    assert bb.decide(GATES, control="gate_40").table.loc["gate_30", "lift"] == pytest.approx(0.045, abs=1e-3)


@pytest.mark.parametrize("prior", ["beta:2,50", "Beta(2, 50)", "2,50", bb.Beta(2, 50), bb.Beta(2, 50, arms=["b", "a"])])
def test_decide_parses_the_prior(prior):
    assert_allclose(bb.decide(build_count_table(a=(1, 8), b=(3, 8)), prior=prior).table["mean"], [3 / 60, 5 / 60])


@pytest.mark.parametrize(
    ("prior", "mean"),
    [
        ("gamma:1,1", 121 / 41),
        ("normal:0,1,1", 120 / 41),
        ("normal-inverse-gamma:0,2,1,1", 120 / 42),
        ("dirichlet:0,1,2,4", 127 / 44),
    ],
)
def test_decide_accepts_every_conjugate_family(prior, mean):
    report = bb.decide(build_user_table(a=[2, 4] * 20, b=[0, 1] * 20), prior=prior)
    assert (report.to_dict()["model"], report.winner) == (prior.split(":")[0], "a")
    assert_allclose(report.table.loc["a", "mean"], mean)


def test_decide_is_invariant_to_the_unit_of_amounts():
    rng = np.random.default_rng(0)
    dollars = build_user_table(
        a=sample_sparse_revenue(rng, 3000), b=sample_sparse_revenue(rng, 5000), none=np.zeros(40)
    )
    one, other = (bb.decide(dollars.assign(value=dollars["value"] * unit)).table for unit in (1, 100))
    assert_allclose(one["prob_best"], other["prob_best"], atol=1e-9)
    assert_allclose(100 * one[["low", "high", "expected_loss"]], other[["low", "high", "expected_loss"]], rtol=1e-8)
    assert one.loc["none", "high"] > one.loc["a", "mean"]


@pytest.mark.parametrize(
    "arms",
    [
        {"a": [5, 5, 5], "b": [6, 6, 6]},
        {"a": [0, 0, -20, 10], "b": [0, 0, 0, 0.0]},
        {"a": [0, 9, 9, 9], "b": [0, 0, 0, 99]},
    ],
)
def test_decide_ranks_degenerate_revenue_by_its_mean(arms):
    report = bb.decide(build_user_table(**arms))
    assert (report.leader, report.winner) == ("b", None)
    assert (report.table["high"] - report.table["low"] > 0.1).all()


def test_decide_sparse_revenue_has_few_false_positives():
    rng, arm = np.random.default_rng(0), ["small"] * 500 + ["large"] * 10_000
    probabilities = [
        bb.decide(pd.DataFrame({"arm": arm, "spend": sample_sparse_revenue(rng, len(arm))})).columns["prob_best"]
        for _ in range(300)
    ]
    assert ((np.array(probabilities) > 0.975).mean(axis=0) <= 0.05).all()


def test_decide_too_few_sales_name_no_winner():
    report = bb.decide(build_user_table(a=[0] * 500 + [50] * 3, b=[0] * 400 + [50] * 100))
    assert report.table.loc["b", "prob_best"] > 0.999
    assert report.doubt == "a has fewer than 10 non-zero rewards"


def test_decide_groups_share_a_model_and_fail_independently():
    tests = {
        "t10": build_user_table(a=[0, 1, 1], b=[1, 0, 0]),
        "t2": build_user_table(a=[3, 4], b=[0, 1]),
        "single": build_user_table(a=[1, 2]),
        "flat": build_user_table(a=[0, 0], b=[0]),
    }
    report = bb.decide(pd.concat(tests, names=["test", None]).reset_index(0), by="test")
    groups = report.to_dict()["groups"]
    assert list(groups) == ["flat", "single", "t2", "t10"]
    assert {group["model"] for group in groups.values()} == {"normal-inverse-gamma"}
    assert list(report) == ["t2", "t10"]
    assert report.table.shape[0] == 4
    assert "only one arm" in groups["single"]["error"]
    assert "flat cannot be decided. Every reward is 0" in str(report)


def test_decide_horizon_gains_are_ordered():
    report = bb.decide(build_count_table(a=(12, 100), b=(14, 100)), horizon=2000)
    gains = json.loads(json.dumps(report.to_dict()))["horizon"]
    assert_allclose(
        [gains["choose_now"], gains["perfect_gain"]], [2000 * 15 / 102, 2000 * report.table.loc["b", "expected_loss"]]
    )
    assert gains["test_more"]["per_arm"] == bb.optimal_test_size(report.posterior, 2000) > 0
    assert (
        0 < gains["test_more"]["gain"] < gains["stopping"]["gain"] < gains["adaptive"]["gain"] < gains["perfect_gain"]
    )
    assert "gittins policy (simulated" in str(report)


@pytest.mark.parametrize("minimize", [False, True])
def test_select_contenders_keeps_the_value_of_perfect_information(minimize):
    successes = np.random.default_rng(0).binomial(2000, np.linspace(0.03, 0.07, 300))
    posterior = bb.Beta(1 + successes, 2001 - successes)
    contenders = _select_contenders(posterior, minimize)
    samples = (-1 if minimize else 1) * np.random.default_rng(1).beta(1 + successes, 2001 - successes, (10_000, 300))
    gains = samples - samples[:, [samples.mean(axis=0).argmax()]]
    kept_gains = gains[:, [posterior.arms.index(arm) for arm in contenders.arms]]
    assert len(contenders) < 100
    assert kept_gains.max(axis=1).mean() > 0.985 * gains.max(axis=1).mean()


def test_decide_horizon_uses_the_pooled_prior():
    options = bb.decide(build_count_table(a=(10, 10_000), b=(0, 0)), horizon=300).options
    assert options.uses_pooled_prior
    assert options.choose_now < 1


def test_decide_horizon_gain_is_zero_without_exploration():
    adaptive = bb.decide(GATES, horizon=50).options.adaptive
    assert adaptive.gain == adaptive.gain_se == 0


def test_compare_warns_of_a_prior_far_from_the_rates():
    assert "prior='beta:1," in str(bb.compare(means=[0.001, 0.002], policies=[bb.policies.Uniform()], runs=300))


def test_compare_replays_the_test():
    report = bb.compare(build_count_table(a=(30, 300), b=(60, 300)), policies=[bb.policies.Thompson()], runs=2000)
    table = report.table
    assert (report.simulation.horizon, list(table.index)) == (600, ["thompson", "uniform"])
    assert_estimate_close(table.loc["uniform", "regret"], 300 * 30 / 302, table.loc["uniform", "regret_se"])
    assert table.loc["thompson", "regret"] < table.loc["uniform", "regret"] / 2
    assert_allclose(report.simulation["thompson"].shares[0], 0.5, atol=0.05)
    assert report.floor is None


def test_compare_shows_the_distance_from_optimal():
    report = bb.compare(arms=2, horizon=10, policies=[bb.policies.BayesOptimal()])
    assert report.floor == (pytest.approx(20 / 3 - 16861 / 2800), True)
    assert_estimate_close(report.table["distance"].item(), 0, report.table["regret_se"].item())
    assert not bb.compare(arms=10, horizon=20, runs=16, policies=[bb.policies.Uniform()]).floor.exact


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"control": "gate_3"}, "Did you mean 'gate_30'"),
        ({"prior": "beta:1"}, "beta:ALPHA,BETA"),
        ({"prior": "betta:1,1"}, "Did you mean 'beta'"),
        ({"prior": bb.Beta(1, 1, arms=3)}, "prior is for the arms"),
        ({"prior": bb.Forgetting(bb.Beta(1, 1, arms=2), 50)}, "must be a conjugate family"),
        ({"prior": bb.Linear(2, 2)}, "must be a conjugate family"),
        ({"prior": 0.5}, "Expected a posterior"),
        ({"level": 95}, "level"),
        ({"tolerance": -1}, "tolerance"),
        ({"reward": ["players", "retained"]}, "takes one column"),
        ({"reward": "retained", "trials": "players"}, "describe different tables"),
        ({"horizon": -5}, "horizon"),
        ({"rewards": "retained"}, "Did you mean 'reward'"),
    ],
)
def test_decide_rejects_invalid_options(options, message):
    with pytest.raises(bb.InputError, match=message):
        bb.decide(GATES, **options)


def test_decide_checks_the_planned_split():
    table = pd.DataFrame({"arm": ["old", "new, big"], "visitors": [9000, 1090], "conversions": [900, 200]})
    matching = bb.decide(table, split="old=90%, new, big=10")
    assert_allclose(matching.split.p_value, stats.chisquare([9000, 1090], [9081, 1009]).pvalue)
    assert matching.winner == "new, big"
    for plan in ("even", "50/50", {"old": 9, "new, big": 1, "lost": 1}):
        report = bb.decide(table, split=plan)
        assert (report.winner, report.to_dict()["split"]["mismatch"]) == (None, True)
    assert "lost has 0.00% of the users, where 9.09% were planned" in str(report)
    for plan, message in [
        ("90,10", "each arm's name"),
        ("old=1,neu=1", "no share for 'new, big'"),
        ("a=0,b=1", "share of"),
    ]:
        with pytest.raises(bb.InputError, match=message):
            bb.decide(table, split=plan)


def test_plot_decision_draws_names_in_any_script():
    """A missing glyph is a warning, and so fails the test."""
    names = ["新しいボタン", "새 버튼", "кнопка $5 or $6", "🎉 party"]
    ax = bb.plot.decision(bb.decide(pd.DataFrame({"arm": names, "visitors": 100, "conversions": [30, 5, 6, 7]})))
    ax.figure.savefig(io.BytesIO())
    assert r"кнопка \$5 or \$6" in [label.get_text() for label in ax.get_yticklabels()]
    plt.close("all")


def test_decide_by_several_columns():
    tests = {("t1", "web"): (10, 90), ("t1", "a/b"): (50, 50), ("t2", "web"): (90, 10)}
    rows = [(*key, arm, 1000, orders) for key, pair in tests.items() for arm, orders in zip("ab", pair, strict=True)]
    report = bb.decide(pd.DataFrame(rows, columns=["test", "site", "arm", "users", "orders"]), by=["test", "site"])
    assert {key: report[key].winner for key in tests} == dict(zip(tests, ["b", None, "a"], strict=True))
    assert list(report.to_dict()["groups"]) == ["t1 / 'a/b'", "t1 / web", "t2 / web"]


def test_decide_event_totals_require_a_gamma_prior():
    table = pd.DataFrame({"arm": ["old", "new"], "users": [400, 410], "pageviews": [1200, 1330]})
    report = bb.decide(table, prior="gamma:1,1")
    # The share of two gamma variables of equal rate is a beta variable.
    assert_allclose(report.table.loc["new", "prob_best"], stats.beta(1331, 1201).sf(411 / 812))
    assert report.control == "old"
    with pytest.raises(bb.InputError, match="prior='gamma:1,1'"):
        bb.decide(table, successes="pageviews", trials="users")
