"""Speed against published libraries: pymab's simulation loop, and bayesian-testing.

`--tests FILE` takes the Upworthy archive's counts in place of 4,873 synthetic tests.
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pymab
from bayesian_testing.experiments import BinaryDataTest
from pymab import policies as pymab_policies
from timing import compare_speed

import bayesbandit as bb
from bayesbandit import policies

MEANS = np.linspace(0.3, 0.6, 10)
PRIOR = bb.Beta(1, 1, arms=10)
COLUMNS = "--by", "clickability_test_id", "--arm", "arm", "--successes", "clicks", "--trials", "impressions"
BAYESIAN_TESTING_SCRIPT = """
import sys, pandas
from bayesian_testing.experiments import BinaryDataTest
for _, rows in pandas.read_csv(sys.argv[1]).groupby("clickability_test_id"):
    test = BinaryDataTest()
    for row in rows.itertuples():
        test.add_variant_data_agg(str(row.arm), row.impressions, row.clicks, 1, 1)
    test.evaluate()
"""


def compare_simulation(title, policy, baseline_policy, horizon, runs, baseline_runs):
    env = pymab.BanditEnvironment(MEANS, pymab.BernoulliReward())
    experiment = pymab.Experiment(
        environment=env,
        policies={"baseline": baseline_policy},
        config=pymab.ExperimentConfig(horizon, baseline_runs, 0),
    )
    run_simulation = partial(
        bb.simulate, policy, bb.envs.Bernoulli(MEANS), PRIOR, horizon=horizon, runs=runs, progress=False
    )
    compare_speed(
        f"{title}, a million steps",
        (run_simulation, runs * horizon / 1e6),
        {"pymab": (experiment.run, baseline_runs * horizon / 1e6)},
        2,
    )


def compute_statistics(posterior):
    uncached = posterior.replace()  # a copy, because the statistics of each posterior are cached
    return bb.prob_best(uncached), bb.expected_loss(uncached)


def make_process_call(*arguments):
    return partial(subprocess.run, [sys.executable, *map(str, arguments)], check=True, capture_output=True)


for policy, baseline_policy in {
    policies.Thompson(): pymab_policies.BernoulliThompsonSamplingPolicy,
    policies.BayesUCB(0.95): pymab_policies.BernoulliBayesianUCBPolicy,
    policies.Greedy(): pymab_policies.GreedyPolicy,
    policies.EpsilonGreedy(0.1): pymab_policies.EpsilonGreedyPolicy,
    policies.Softmax(1.0): pymab_policies.SoftmaxPolicy,
    policies.UCB1(): pymab_policies.UCBPolicy,
    policies.KLUCB(): pymab_policies.KLUCBPolicy,
}.items():
    compare_simulation(policy.name(), policy, baseline_policy(n_arms=10), 1000, 4096, 40)
compare_simulation(
    "one run", policies.Thompson(), pymab_policies.BernoulliThompsonSamplingPolicy(n_arms=10), 10**6, 1, 1
)

for arms in (2, 10):
    successes = 300 + 7 * np.arange(arms)
    test = BinaryDataTest()
    for arm, success_count in enumerate(successes):
        test.add_variant_data_agg(str(arm), 10_000, int(success_count), 1, 1)
    posterior = bb.Beta(1, 1, arms=arms).update(range(arms), successes, trials=10_000)
    compare_speed(
        f"prob_best with expected_loss, {arms} arms",
        (partial(compute_statistics, posterior), 1),
        {"bayesian-testing": (test.eval_simulation, 1)},
        51,
    )

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tests")
with tempfile.TemporaryDirectory() as directory:
    archive_path = Path(directory) / "archive.csv"
    small_path = Path(directory) / "small.csv"
    if tests_path := parser.parse_args().tests:
        table = pd.read_csv(tests_path)
    else:
        table = pd.DataFrame(
            {"clickability_test_id": np.arange(4873).repeat(5), "arm": [*"abcde"] * 4873, "impressions": 3500}
        )
        table["clicks"] = np.random.default_rng(0).binomial(3500, 0.015, len(table))
    table.to_csv(archive_path, index=False)
    small_path.write_text("arm,visitors,conversions\nold,1000,120\nnew,1000,138\n")
    make_command_call = partial(make_process_call, "-m", "bayesbandit")
    compare_speed(
        "decide --by, 4,873 tests, whole process",
        (make_command_call("decide", archive_path, *COLUMNS), 1),
        {"a loop": (make_process_call("-c", BAYESIAN_TESTING_SCRIPT, archive_path), 1)},
        1,
    )
    many_arms_path = Path(directory) / "many_arms.csv"
    rng = np.random.default_rng(0)
    conversions = rng.binomial(2000, rng.beta(50, 950, 1000))
    many_arms = pd.DataFrame({"arm": [f"arm {index}" for index in range(1000)], "visitors": 2000})
    many_arms.assign(conversions=conversions).to_csv(many_arms_path, index=False)
    for title, arguments in (
        ("decide --by --horizon 1000000", (archive_path, *COLUMNS, "--horizon", 10**6)),
        ("decide --horizon 100000, 1,000 arms", (many_arms_path, "--horizon", 10**5)),
        ("decide --horizon 100000, 2 arms", (small_path, "--horizon", 10**5)),
    ):
        compare_speed(title, (make_command_call("decide", *arguments), 1), rounds=1)
    compare_speed(
        "decide, a small file, whole process",
        (make_command_call("decide", small_path), 1),
        {"the imports": (make_process_call("-c", "import pandas, scipy.special"), 1)},
    )
    compare_speed("--help", (make_command_call("--help"), 1))
    compare_speed("solve --horizon 60", (make_command_call("solve", "--horizon", 60), 1), rounds=1)
    compare_speed(
        "compare --means, second run", (make_command_call("compare", "--means", "0.3,0.5", "--runs", 2000), 1), rounds=1
    )
