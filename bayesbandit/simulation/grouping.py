"""Policies that share one compiled loop. A fit's update takes far longer to compile than a policy's rule."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from bayesbandit.numerics.pytree import register_pytrees
from bayesbandit.posteriors.capabilities import has_surrogate
from bayesbandit.simulation.chunks import SimulationConfig
from bayesbandit.simulation.compilation import is_builtin
from bayesbandit.simulation.engine import PolicyGroup


def group_policies(configs: dict[Hashable, SimulationConfig]) -> dict[Hashable, SimulationConfig]:
    """Return `configs`, with one `PolicyGroup` for the stateless built-in policies that start from the same fit."""
    labels_by_prior = defaultdict(list)
    for label, config in configs.items():
        if _can_share_loop(config):
            labels_by_prior[id(config.start.posterior)].append(label)
    grouped = dict(configs)
    for labels in labels_by_prior.values():
        if len(labels) > 1:
            members = tuple(configs[label].policy for label in labels)
            for index, label in enumerate(labels):
                grouped[label] = replace(configs[label], group=PolicyGroup(members, np.int32(index)))
    return grouped


def _can_share_loop(config: SimulationConfig) -> bool:
    policy = config.policy
    if not has_surrogate(config.start.posterior) or not policy.batched or policy.requires_probability:
        return False
    register_pytrees()  # preparing the policy may have imported further classes
    return is_builtin(policy) and policy.init_state(config.start) is None
