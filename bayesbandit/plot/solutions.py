"""Plots of the solvers' results."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from bayesbandit._utils.validation import validate_integer
from bayesbandit.errors import InputError
from bayesbandit.plot.fonts import format_label
from bayesbandit.plot.style import add_legend, get_colors, prepare_axes
from bayesbandit.policies.belief import Belief
from bayesbandit.posteriors.capabilities import update_from_counts
from bayesbandit.solvers.optimal_stopping import StoppingSolution
from bayesbandit.solvers.solve import Solution

CURVE_COUNT = 6
TIE_COLOR = "0.85"


def bonus(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot the exploration bonus against the posterior mean, with a curve for each of several pull counts.

    Parameters
    ----------
    table : DataFrame
        The result of `gittins_table`.
    ax : Axes, optional
    """
    ax = prepare_axes(ax)
    pseudo_counts = table["alpha"] + table["beta"]
    pulls = (pseudo_counts - pseudo_counts.min()).round().astype(int)
    means = table["alpha"] / pseudo_counts
    bonuses = table["index"] - means
    pull_counts = np.unique(np.geomspace(1, pulls.max() + 1, CURVE_COUNT).round().astype(int) - 1)
    for count, color in zip(pull_counts, sns.color_palette("viridis", len(pull_counts)), strict=True):
        rows = pulls == count
        marker = "o" if count <= 25 else None
        sns.lineplot(x=means[rows], y=bonuses[rows], color=color, marker=marker, label=f"{count:,}", ax=ax)
    ax.legend(title="pulls so far", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    ax.set(xlabel="posterior mean rate", ylabel="exploration bonus (index minus mean)", xlim=(0, 1), ylim=(0, None))
    return ax


def boundary(solution: Solution, pulls: tuple[int, int] | None = None, ax: Axes | None = None) -> Axes:
    """Plot which of two Beta arms is optimal, for every pair of success counts.

    Parameters
    ----------
    solution : Solution
        The result of `solve` for two Beta arms.
    pulls : pair of int, optional
        The pulls of each arm so far. By default the second arm has fewer, so that its region extends beyond the line
        of equal means.
    ax : Axes, optional
    """
    space = solution.problem.space
    horizon = solution.problem.horizon
    beta_arms = space.get_beta_parameters()
    if beta_arms is None or len(space) != 2:
        raise InputError("plot.boundary needs the solution for two Beta arms.")
    pull_counts = np.array([validate_integer("pulls", count, 0) for count in pulls or (horizon // 3, horizon // 10)])
    step = validate_integer("The sum of pulls", pull_counts.sum(), 0, horizon - 1)
    grid_shape = tuple(pull_counts + 1)
    successes = np.indices(grid_shape).reshape(2, -1)
    states = update_from_counts(space.posterior, np.stack([pull_counts[:, None] - successes, successes], axis=1))
    second_arm_probabilities = solution.policy.probabilities(Belief(states, None, minimize=space.sign < 0))[1]

    ax = prepare_axes(ax, 7.5, 5)
    first_color, second_color = get_colors(2)
    means = states.mean().reshape(2, *grid_shape)
    half_widths = 0.5 * (beta_arms.high - beta_arms.low) / (beta_arms.alpha + beta_arms.beta + pull_counts)
    x_edges, y_edges = (
        np.append(centers - half_width, centers[-1] + half_width)
        for centers, half_width in zip((means[0, :, 0], means[1, 0]), half_widths, strict=True)
    )
    colormap = ListedColormap([first_color, TIE_COLOR, second_color])
    ax.pcolormesh(x_edges, y_edges, second_arm_probabilities.reshape(grid_shape).T, cmap=colormap, vmin=0, vmax=1)
    diagonal = ax.axline((0.5, 0.5), slope=1, color="black", linestyle="--")
    names = [f"arm {name}" if name.isdigit() else name for name in space.posterior.arms]
    handles = [Patch(color=first_color), Patch(color=second_color), diagonal]
    labels = [f"play {names[0]}", f"play {names[1]}", "equal means"]
    if (second_arm_probabilities == 0.5).any():
        handles.append(Patch(color=TIE_COLOR))
        labels.append("either")
    add_legend(ax, handles, labels, loc="upper left", bbox_to_anchor=(1, 1))
    ax.set(xlim=x_edges[[0, -1]], ylim=y_edges[[0, -1]], title=f"The optimal choice with {horizon - step:,} pulls left")
    ax.set_xlabel(f"posterior mean of {format_label(names[0])}, after {pull_counts[0]} pulls")
    ax.set_ylabel(f"posterior mean of {format_label(names[1])}, after {pull_counts[1]} pulls")
    return ax


def stopping_boundary(solution: StoppingSolution, ax: Axes | None = None) -> Axes:
    """Plot the gaps between the posterior means at which a test should continue, against its further pulls.

    Parameters
    ----------
    solution : StoppingSolution
        The result of `solve_stopping`.
    ax : Axes, optional
    """
    ax = prepare_axes(ax)
    pulls, lower, upper = solution.boundary.to_numpy(float).T
    gaps = np.abs([*lower, *upper, solution.gap])
    limit = 1.35 * gaps[np.isfinite(gaps)].max() or 1.0
    if len(pulls) == 1:
        pulls, lower, upper = np.array([[0, 1], [0, 0], [0, 0]])
    lower, upper = np.clip([lower, upper], -limit, limit)
    first_color, second_color = get_colors(2)
    names = [f"arm {name}" if name.isdigit() else name for name in solution.labels]
    low_choice, high_choice = names[::-1] if solution.minimize else names
    handles = [
        ax.fill_between(pulls, upper, limit, color=second_color, alpha=0.45, linewidth=0),
        ax.fill_between(pulls, lower, upper, color=TIE_COLOR, linewidth=0),
        ax.fill_between(pulls, -limit, lower, color=first_color, alpha=0.45, linewidth=0),
        *ax.plot([0], [solution.gap], "o", color="black", clip_on=False),
    ]
    labels = [f"commit to {high_choice}", "continue the test", f"commit to {low_choice}", "now"]
    add_legend(ax, handles, labels, loc="upper right")
    ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    ax.set(xlim=(0, pulls[-1]), ylim=(-limit, limit), xlabel="further pulls of each tested arm")
    ax.set_ylabel(f"difference of posterior means:\n{format_label(names[1])} minus {format_label(names[0])}")
    return ax
