from .base import IndexPolicy as IndexPolicy
from .base import Policy as Policy
from .bayesian import BayesUCB as BayesUCB
from .bayesian import ProbabilityMatching as ProbabilityMatching
from .bayesian import Thompson as Thompson
from .belief import Belief as Belief
from .uniform import Uniform as Uniform
