"""Ready NumPyro models for `bb.fit`. Each is a plain function: copy its file to start your own."""

from .hierarchical_binomial import hierarchical_binomial
from .hierarchical_normal import hierarchical_normal
from .hurdle_lognormal import hurdle_lognormal
from .logit_normal import logit_normal
from .lognormal import lognormal
from .negative_binomial import negative_binomial
from .student_t import student_t

__all__ = [
    "hierarchical_binomial",
    "hierarchical_normal",
    "hurdle_lognormal",
    "logit_normal",
    "lognormal",
    "negative_binomial",
    "student_t",
]
