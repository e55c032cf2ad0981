"""Mistakes and time of linear Thompson sampling and LinUCB on a labelled table, against mabwiser and bayesianbandits.

Every agent sees the same rows in the same random orders, standardized and with a constant. Without a file, the table
is synthetic.
"""

import argparse
import time

import bayesianbandits
import numpy as np
import pandas as pd
from mabwiser.mab import MAB, LearningPolicy
from mabwiser.utils import create_rng

import bayesbandit as bb
from bayesbandit.policies import BayesUCB, Thompson

TUNED_ALPHA = 0.25

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", nargs="?", help="a CSV file")
parser.add_argument("label_column", nargs="?", default="label")
parser.add_argument("--rows", type=int, default=2310, help="the most rows in one order")
parser.add_argument("--orders", type=int, default=6, help="the number of random orders")
options = parser.parse_args()

if options.file:
    table = pd.read_csv(options.file)
    labels = table.pop(options.label_column)
else:
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(3000, 20)))
    labels = (table @ random.normal(size=(20, 5))).idxmax(axis=1)
optimal_arms = pd.factorize(labels)[0]
arm_count = labels.nunique()
step_count = min(options.rows, len(table))
raw_features = pd.get_dummies(table).to_numpy(float)
features = (raw_features - raw_features.mean(axis=0)) / raw_features.std(axis=0).clip(1e-9)
design = np.insert(features, 0, 1, axis=1)


# Each factory returns the contexts, a function that chooses an arm, and a function that records a reward.
def create_bayesbandit_agent(seed, policy, feature_spec, contexts):
    agent = bb.Agent(bb.Linear(feature_spec, arms=arm_count), policy, seed=seed)
    return contexts, lambda x: agent.choose(context=x), lambda arm, reward, x: agent.update(arm, reward, context=x)


def create_mabwiser_agent(seed, policy, has_independent_draws=False):
    bandit = MAB(list(range(arm_count)), policy, seed=seed)
    bandit.fit(list(range(arm_count)), [0.0] * arm_count, np.zeros((arm_count, design.shape[1])))
    if has_independent_draws:
        # mabwiser gives each arm a copy of one generator, so all arms draw the same normal vector at every step.
        for arm, model in bandit._imp.arm_to_model.items():
            model.rng = create_rng(seed * arm_count + arm)
    return (
        design,
        lambda x: bandit.predict(x[None]),
        lambda arm, reward, x: bandit.partial_fit([arm], [reward], x[None]),
    )


def create_bayesianbandits_agent(seed, policy):
    arms = [bayesianbandits.Arm(arm, learner=bayesianbandits.NormalInverseGammaRegressor()) for arm in range(arm_count)]
    agent = bayesianbandits.ContextualAgent(arms, policy, random_seed=seed)
    return design, lambda x: agent.pull(x[None])[0], lambda arm, reward, x: agent.update(x[None], np.array([reward]))


def count_mistakes(seed, contexts, choose, update):
    mistake_count = 0
    for row in np.random.default_rng(seed).permutation(len(table))[:step_count]:
        arm = choose(contexts[row])
        update(arm, float(arm == optimal_arms[row]), contexts[row])
        mistake_count += arm != optimal_arms[row]
    return mistake_count


def print_result(rule, name, mistakes, start_time):
    microseconds = 1e6 * (time.perf_counter() - start_time) / len(mistakes) / step_count
    mistakes = pd.Series(mistakes)
    error = f"± {mistakes.sem():4.1f}" if len(mistakes) > 1 else "(once)"
    print(f"{rule:9}{name:38}{mistakes.mean():6.1f} {error} mistakes, {microseconds:8.1f} µs a step", flush=True)


print(f"{step_count:,} rows, {features.shape[1]} features, {arm_count} arms, {options.orders} orders")
for rule, policy, mabwiser_policy, bayesianbandits_policy in (
    ("Thompson", Thompson(), LearningPolicy.LinTS, bayesianbandits.ThompsonSampling()),
    ("UCB", BayesUCB(), LearningPolicy.LinUCB, bayesianbandits.UpperConfidenceBound()),
):
    tuned_policy = mabwiser_policy(alpha=TUNED_ALPHA)
    configurations = {
        "Linear": (create_bayesbandit_agent, policy, features.shape[1], features),
        "Linear, on the table's raw rows": (create_bayesbandit_agent, policy, table, table.to_dict("records")),
        "mabwiser": (create_mabwiser_agent, mabwiser_policy()),
        "mabwiser, tuned": (create_mabwiser_agent, tuned_policy),
    }
    if rule == "Thompson":
        configurations["mabwiser, tuned, independent draws"] = (create_mabwiser_agent, tuned_policy, True)
    configurations["bayesianbandits"] = (create_bayesianbandits_agent, bayesianbandits_policy)
    for name, (create_agent, *arguments) in configurations.items():
        order_count = 1 if create_agent is create_bayesianbandits_agent else options.orders
        start_time = time.perf_counter()
        mistakes = [count_mistakes(seed, *create_agent(seed, *arguments)) for seed in range(order_count)]
        print_result(rule, name, mistakes, start_time)
    env = bb.envs.Labelled(table, labels)
    prior = bb.Linear(table, env.arms)
    for run_count in (16, 64):  # the first call compiles
        start_time = time.perf_counter()
        result = bb.simulate(policy, env, prior, horizon=step_count, runs=run_count, seed=0, progress=False)
    print_result(rule, "simulate, rows drawn with replacement", result[policy.name()].regret, start_time)
