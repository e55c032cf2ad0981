"""Slow, direct solutions of the solvers' problems, which share no code with the package."""

from functools import cache
from itertools import product

import numpy as np
from scipy import optimize, signal, stats


def increment_count(counts, arm, outcome):
    row = (*counts[arm][:outcome], counts[arm][outcome] + 1, *counts[arm][outcome + 1 :])
    return (*counts[:arm], row, *counts[arm + 1 :])


def compute_action_values(concentrations, values, horizon, discount=1.0):
    """Solve the belief MDP of Dirichlet arms by recursion."""

    @cache
    def solve_state(state, remaining):
        if remaining == 0:
            return [0.0]
        return [
            sum(
                count / sum(row) * (value + discount * max(solve_state(increment_count(state, arm, j), remaining - 1)))
                for j, (count, value) in enumerate(zip(row, values, strict=True))
            )
            for arm, row in enumerate(state)
        ]

    return np.array(solve_state(tuple(map(tuple, concentrations)), horizon))


def compute_policy_value(compute_probabilities, concentrations, values, horizon, discount=1.0):
    """Return the expected reward of the policy `compute_probabilities(concentrations, remaining)`."""

    @cache
    def evaluate_state(state, remaining):
        if remaining == 0:
            return 0.0
        total = 0.0
        for arm, probability in enumerate(compute_probabilities(np.array(state), remaining)):
            for j, count in enumerate(state[arm]):
                next_value = evaluate_state(increment_count(state, arm, j), remaining - 1)
                total += probability * count / sum(state[arm]) * (values[j] + discount * next_value)
        return total

    return evaluate_state(tuple(map(tuple, concentrations)), horizon)


def compute_dirichlet_index(concentration, values, discount, depth):
    """Return the index of one Dirichlet arm with `depth` pulls left, by root finding on the retirement reward."""

    def compute_advantage(retirement_reward):
        @cache
        def compute_gain(state, remaining):
            if remaining == 0:
                return 0.0
            total = 0.0
            for j, count in enumerate(state[0]):
                next_gain = max(compute_gain(increment_count(state, 0, j), remaining - 1), 0)
                total += count / sum(state[0]) * (values[j] - retirement_reward + discount * next_gain)
            return total

        return compute_gain((tuple(concentration),), depth)

    return optimize.brentq(compute_advantage, min(values), max(values), xtol=1e-12)


def compute_beta_index(alpha, beta, discount, depth):
    """Return the index of one Beta arm with `depth` pulls left, vectorized over each layer."""
    mean = alpha / (alpha + beta)

    def compute_advantage(bonus):
        gains = np.zeros(depth + 1)
        for pulls in range(depth - 1, -1, -1):
            rates = (alpha + np.arange(pulls + 1)) / (alpha + beta + pulls)
            next_gains = gains.clip(0)
            gains = rates - mean - bonus + discount * (rates * next_gains[1:] + (1 - rates) * next_gains[:-1])
        return gains[0]

    return mean + optimize.brentq(compute_advantage, 0, 1, xtol=1e-18, rtol=1e-10)


def iter_gamma_layers(shape, rate, depth, max_total):
    """Yield, for each number of pulls, the posterior means and the transitions between totals below `max_total`."""
    totals = np.arange(max_total)
    for pulls in range(depth):
        probability = (rate + pulls) / (rate + pulls + 1)
        transitions = stats.nbinom.pmf(totals - totals[:, None], shape + totals[:, None], probability)
        yield (shape + totals) / (rate + pulls), transitions


def compute_gamma_index(shape, rate, discount, depth, max_total, sign=1):
    layers = list(iter_gamma_layers(shape, rate, depth, max_total))

    def compute_advantage(retirement_reward):
        gains = np.zeros(max_total)
        for means, transitions in reversed(layers):
            gains = sign * (means - retirement_reward) + discount * transitions @ gains.clip(0)
        return gains[0]

    return optimize.brentq(compute_advantage, 0, 50 * (shape + 1) / rate, xtol=1e-12)


def compute_gamma_action_values(first_arm, second_arm, horizon, max_total):
    first_layers = list(iter_gamma_layers(*first_arm, horizon, max_total))
    second_layers = list(iter_gamma_layers(*second_arm, horizon, max_total))

    @cache
    def solve_block(i, j):
        if i + j == horizon:
            return np.zeros((2, max_total, max_total))
        first_values = first_layers[i][0][:, None] + first_layers[i][1] @ solve_block(i + 1, j).max(0)
        second_values = second_layers[j][0] + solve_block(i, j + 1).max(0) @ second_layers[j][1].T
        return np.stack([first_values, second_values])

    return solve_block(0, 0)[:, 0, 0]


def compute_normal_action_values(loc, scale, noise, horizon, point_count=2001):
    """Solve two Normal arms. Only the difference of their means matters, so each pull is one convolution."""
    gaps = np.linspace(-1, 1, point_count) * 7 * np.hypot(*scale)

    @cache
    def solve_block(pulls):
        if sum(pulls) == horizon:
            return np.zeros((2, point_count))
        rows = []
        for arm in (0, 1):
            count = (noise / scale[arm]) ** 2 + pulls[arm]
            kernel = stats.norm.pdf(gaps, 0, noise / np.sqrt(count * (count + 1)))
            next_values = solve_block((pulls[0] + 1 - arm, pulls[1] + arm)).max(0)
            rows.append(gaps * (arm == 0) + np.convolve(next_values, kernel / kernel.sum(), "same"))
        return np.stack(rows)

    return np.array([np.interp(loc[0] - loc[1], gaps, row) for row in solve_block((0, 0))]) + horizon * loc[1]


def compute_student_action_values(first_arm, second_arm, node_count=120):
    """Solve two NormalInverseGamma arms at horizon 3, on equiprobable rewards at the first two pulls."""

    def update_arm(arm):
        loc, count, shape, scale = arm
        edges = stats.t.ppf(np.linspace(0, 1, node_count + 1), 2 * shape)
        partial_means = np.zeros(node_count + 1)
        partial_means[1:-1] = (2 * shape + edges[1:-1] ** 2) / (2 * shape - 1) * stats.t.pdf(edges[1:-1], 2 * shape)
        residuals = np.multiply.outer(
            -np.diff(partial_means) * node_count, np.sqrt(scale * (count + 1) / (shape * count))
        )
        return loc + residuals / (count + 1), count + 1, shape + 0.5, scale + count * residuals**2 / (2 * (count + 1))

    def compute_action_value(arm, other_arm):
        updated = update_arm(arm)
        repeat_values = updated[0] + np.maximum(update_arm(updated)[0], other_arm[0]).mean(axis=0)
        switch_values = other_arm[0] + np.maximum(update_arm(other_arm)[0][:, None], updated[0]).mean(axis=0)
        return arm[0] + np.maximum(repeat_values, switch_values).mean()

    return np.array([compute_action_value(first_arm, second_arm), compute_action_value(second_arm, first_arm)])


def compute_lognormal_bonus(loc, scale, noise, discount, horizon=np.inf, sign=1, depth=250):
    """Return index minus mean for an arm whose log mean is Normal(loc, scale), observed with Gaussian `noise`.

    The state is the log of the posterior mean relative to the retirement reward, so one induction gives the boundary.
    """
    depth = int(min(depth, horizon - 1))
    variances = 1 / (scale**-2 + np.arange(depth + 1) / noise**2)
    log_ratios = np.linspace(-9, 9, 3001) * scale
    rewards = sign * np.expm1(log_ratios)
    remaining = horizon - depth
    gains = rewards * (remaining if discount == 1 else (1 - discount**remaining) / (1 - discount))
    scores = np.linspace(-5.5, 5.5, 61)
    weights = stats.norm.pdf(scores) / stats.norm.pdf(scores).sum()
    for step_variance in -np.diff(variances)[::-1]:
        targets = log_ratios[:, None] + np.sqrt(step_variance) * scores - step_variance / 2
        gains = rewards + discount * np.interp(targets, log_ratios, gains).clip(0) @ weights
    return np.exp(loc + scale**2 / 2) * np.expm1(-np.interp(0, sign * gains, log_ratios))


def compute_three_value_index(concentration, values, discount, depth):
    """Return the index of a Dirichlet arm with three values and `depth` pulls left, vectorized over each layer."""

    def compute_advantage(retirement_reward):
        gains = np.zeros((depth + 1, depth + 1))
        for pulls in range(depth - 1, -1, -1):
            second_counts, third_counts = np.ogrid[: pulls + 1, : pulls + 1]
            second = (concentration[1] + second_counts) / (sum(concentration) + pulls)
            third = (concentration[2] + third_counts) / (sum(concentration) + pulls)
            next_gains = discount * gains.clip(0) * (np.add.outer(*[np.arange(pulls + 2)] * 2) <= pulls + 1)
            gains = (1 - second - third) * (values[0] + next_gains[:-1, :-1]) - retirement_reward
            gains += second * (values[1] + next_gains[1:, :-1]) + third * (values[2] + next_gains[:-1, 1:])
        return gains[0, 0]

    return optimize.brentq(compute_advantage, min(values), max(values), xtol=1e-7)


def compute_uniform_rival_bound(arm_count, horizon, weight):
    """Return the rival bound of uniform Bernoulli arms, on the exact lattice."""
    nodes, masses = np.polynomial.legendre.leggauss(40)
    best = ((nodes + 1) / 2)[:, None, None]
    masses = masses / 2 * (arm_count - 1) * best.ravel() ** (arm_count - 2)
    second_nodes, second_masses = np.polynomial.legendre.leggauss(5 if arm_count > 2 else 1)
    second = best * ((second_nodes[:, None] + 1) / 2) ** (1 / (arm_count - 2)) if arm_count > 2 else 0 * best
    alpha = np.arange(horizon + 1) + 1.0
    beta = horizon + 2 - alpha
    best_shortfall, second_shortfall = (
        rival * stats.beta.cdf(rival, alpha, beta) - alpha / (horizon + 2) * stats.beta.cdf(rival, alpha + 1, beta)
        for rival in (best, second)
    )
    costs = np.zeros(second_shortfall.shape)
    for pulls in range(horizon - 1, -1, -1):
        rates = (np.arange(pulls + 1) + 1) / (pulls + 2)
        best_shortfall, second_shortfall, costs = (
            values[..., :-1] + rates * np.diff(values) for values in (best_shortfall, second_shortfall, costs)
        )
        stop_costs = (1 - weight) * (horizon - pulls) * (best_shortfall + rates - best)
        costs = np.minimum(stop_costs, costs + weight * best_shortfall + (1 - weight) * second_shortfall)
    return arm_count * masses @ costs[..., 0] @ second_masses / 2


def compute_subsidy_advantages(transitions, rewards, discount, subsidy):
    """Return the advantage of pulling in each state, by enumerating all policies. Axis 0 is passive, then active."""
    states = np.arange(rewards.shape[1])
    rewards = rewards + np.array([[subsidy], [0]])
    policies = np.array(list(product((0, 1), repeat=len(states))))
    systems = np.eye(len(states)) - discount * transitions[policies, states]
    values = np.linalg.solve(systems, rewards[policies, states, None]).max(axis=0).ravel()
    passive_values, active_values = rewards + discount * transitions @ values
    return active_values - passive_values


def compute_markov_gittins_indices(transitions, rewards, discount):
    """Return the largest ratio of discounted reward to discounted time, over all continuation sets."""
    ratios = []
    for is_continuing in product((0, 1), repeat=len(rewards)):
        inverse = np.linalg.inv(np.eye(len(rewards)) - discount * transitions * is_continuing)
        ratios.append(inverse @ rewards / inverse.sum(axis=1))
    return np.max(ratios, axis=0)


def compute_stopping_value(beta_arms, horizon, cost, known_value=None, sign=1):
    """Return the signed value and the expected rounds of the optimal test of one or two Beta arms, by recursion."""

    @cache
    def solve_state(arms, remaining):
        means = [alpha / (alpha + beta) for alpha, beta in arms]
        alternatives = means if known_value is None else [*means, known_value]
        stop_value = remaining * max(sign * mean for mean in alternatives)
        if remaining < len(arms):
            return stop_value, 0.0
        continuation = np.array([sign * sum(means) - cost * len(arms), 1.0])
        for rewards in product((0, 1), repeat=len(arms)):
            probability = np.prod([mean if reward else 1 - mean for mean, reward in zip(means, rewards, strict=True)])
            successor = tuple((a + reward, b + 1 - reward) for (a, b), reward in zip(arms, rewards, strict=True))
            continuation += probability * np.array(solve_state(successor, remaining - len(arms)))
        return tuple(continuation) if continuation[0] > stop_value + 1e-12 else (stop_value, 0.0)

    return solve_state(tuple(beta_arms), horizon)


def compute_normal_stopping_gain(loc, scale, noise, horizon, cost):
    """Return the gain of the optimal test of two Normal arms over committing now, by convolution in each round."""
    gaps = np.linspace(-1, 1, 4001) * 6 * np.hypot(*scale)
    values = horizon % 2 * np.abs(gaps) / 2
    for pulls in reversed(range(horizon // 2)):
        counts = (noise / np.array(scale)) ** 2 + pulls
        kernel = stats.norm.pdf(gaps, 0, noise * np.sqrt(np.sum(1 / (counts * (counts + 1)))))
        continuation = signal.fftconvolve(values, kernel / kernel.sum(), "same") - 2 * cost
        values = np.maximum(continuation, (horizon - 2 * pulls) * np.abs(gaps) / 2)
    return np.interp(loc[1] - loc[0], gaps, values - horizon * np.abs(gaps) / 2)


def compute_lognormal_test_gains(locs, scale, horizon):
    """Return the gain of each fixed size from 1, and of optimal stopping, if log rewards are N(N(locs, scale), 1)."""
    grid = np.linspace(-6, 7, 400) * scale

    def compute_variance(pulls):
        return 1 / (scale**-2 + pulls)

    def compute_means(pulls, points):
        return np.exp(points + compute_variance(pulls) / 2 + 0.5)

    def build_kernel(points, pulls, next_pulls):
        variance = compute_variance(pulls) - compute_variance(next_pulls)
        density = np.exp(-(np.subtract.outer(points, grid) ** 2) / (2 * variance))
        return density / density.sum(axis=1, keepdims=True)

    def compute_stop_values(pulls):
        return (horizon - 2 * pulls) * np.maximum.outer(compute_means(pulls, grid), compute_means(pulls, grid))

    initial_means = compute_means(0, np.array(locs))

    def compute_gain(pulls, values):
        first, second = build_kernel(locs, 0, pulls)
        return pulls * initial_means.sum() + first @ values @ second - horizon * initial_means.max()

    values = compute_stop_values(horizon // 2)
    next_pulls = horizon // 2
    for pulls in range(next_pulls - 1, 0, -1):
        if compute_variance(pulls) - compute_variance(next_pulls) > (grid[1] - grid[0]) ** 2 / 2:
            kernel = build_kernel(grid, pulls, next_pulls)
            rewards = (next_pulls - pulls) * np.add.outer(compute_means(pulls, grid), compute_means(pulls, grid))
            values = np.maximum(compute_stop_values(pulls), rewards + kernel @ values @ kernel.T)
            next_pulls = pulls
    return np.array([compute_gain(size, compute_stop_values(size)) for size in range(1, 60)]), compute_gain(1, values)
