"""Compilation of the simulation loop, such that compiled code is reused only for the same computation.

`jax.jit` identifies a computation by the types and shapes of its arguments. That suffices for the package's own
classes. A user's class may also read globals and attributes, so a loop that includes one is traced again in every
simulation, and identified by its equations and constants.
"""

import random
import sys
import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from types import CodeType, NoneType
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Jaxpr, jaxpr_as_fun

from bayesbandit.errors import InputError
from bayesbandit.inference.tracing import compute_trace_key
from bayesbandit.numerics.random import SeededRandom
from bayesbandit.policies.belief import Belief
from bayesbandit.posteriors.base import Posterior

MAX_CACHED_USER_LOOPS = 64
MATMUL_PRECISION = "highest"  # by default, a GPU rounds float32 operands to 10 bits
MONITORING_TOOL_ID = 4  # not one of those that `sys.monitoring` reserves
HOST_GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random, SeededRandom)
UNMONITORED_PACKAGES = sys.stdlib_module_names | {"bayesbandit", "jax", "numba", "numpy", "numpyro"}
SUM_SPLITTING_PASS = "tree_reduction_rewriter"
"""Splits a long sum into windows, which takes two kernels and prevents fusion with the terms."""
KERNEL_THREADING_PASS = "cpu-parallel-task-assigner"
"""Divides a large kernel among threads, although each core already runs a chunk."""
HOISTING_PASSES = ("while-loop-invariant-code-motion", "while-loop-expensive-invariant-code-motion")
"""Move invariant operations out of loops, into further kernels to compile."""

_tracing_lock = threading.RLock()


def is_builtin(tree: object) -> bool:
    """Return whether a pytree consists of the package's own classes and immutable values alone."""

    def is_own_type(value_type: type) -> bool:
        return value_type.__module__.startswith("bayesbandit.")

    def is_constant(value: object) -> bool:
        if isinstance(value, tuple | frozenset):
            return all(map(is_constant, value))
        return type(value) in (NoneType, bool, int, float, str) or is_own_type(type(value))

    def is_builtin_node(node: Any) -> bool:
        if node.node_data() is None:
            return True
        node_type, static_data = node.node_data()
        is_container = node_type in (NoneType, tuple, list, dict)
        is_own_node = is_own_type(node_type) and is_constant(static_data)
        return (is_container or is_own_node) and all(map(is_builtin_node, node.children()))

    return is_builtin_node(jax.tree.structure(tree))


class CompilerSettings(NamedTuple):
    """The choices of XLA's passes that depend on the simulation."""

    optimization_level: int | None = None
    """Of LLVM; None is the default."""
    disabled_passes: tuple[str, ...] = ()
    """Of XLA, on a CPU."""


class CompiledLoop:
    """A loop function of `engine`, compiled for one policy during one simulation. It is thread-safe.

    Parameters
    ----------
    function : callable
        Takes pytrees as positional arguments, and `start` and `options` as keywords.
    options : hashable
        The compile-time settings.
    start : Belief
        The initial belief. `function` receives it if its arguments include a user's class, and otherwise None.
    settings : CompilerSettings
    """

    def __init__(self, function: Callable[..., Any], options: Any, start: Belief, settings: CompilerSettings) -> None:
        self._function = function
        self._options = options
        self._start = start
        self._settings = settings
        self._is_builtin: bool | None = None
        self._traces: list[tuple[Any, Callable[..., Any], Any]] = []

    def __call__(self, *arguments: Any) -> Any:
        if self._is_builtin is None:
            self._is_builtin = is_builtin(arguments)
        if self._is_builtin:
            with jax.default_matmul_precision(MATMUL_PRECISION):
                return _compile_function(self._function, self._settings)(*arguments, options=self._options, start=None)
        leaves, structure = jax.tree.flatten(arguments)
        signature = structure, [np.shape(leaf) for leaf in leaves]
        with _tracing_lock:
            trace = next((trace for trace in self._traces if trace[0] == signature), None)
            if trace is None:
                trace = (signature, *self._trace(structure, leaves))
                self._traces.append(trace)
        _, compiled_function, output_structure = trace
        return output_structure.unflatten(compiled_function(*leaves))

    def _trace(self, structure: Any, leaves: list[Any]) -> tuple[Callable[..., Any], Any]:
        def call_function(*leaves: Any) -> Any:  # a new function object, which bypasses JAX's cache of traces
            return self._function(*structure.unflatten(leaves), options=self._options, start=self._start)

        try:
            with _forbid_host_randomness(), jax.default_matmul_precision(MATMUL_PRECISION):
                jaxpr, outputs = jax.make_jaxpr(call_function, return_shape=True)(*leaves)
        except (
            jax.errors.ConcretizationTypeError,
            jax.errors.TracerArrayConversionError,
            jax.errors.TracerIntegerConversionError,
        ) as error:
            raise InputError(
                "A user-defined rule cannot be compiled, because it needs the value of a traced array. Use belief.xp "
                "in place of numpy, scipy and math, and belief.xp.where in place of `if`."
            ) from error
        # JAX reuses its converted copy of a user's array while that copy is alive, even if the array has changed.
        constants = [np.array(constant) if isinstance(constant, np.ndarray) else constant for constant in jaxpr.consts]
        jaxpr = jaxpr.replace(consts=constants)  # type: ignore[no-untyped-call]
        return _compile_trace(_Trace(compute_trace_key(jaxpr), jaxpr), self._settings), jax.tree.structure(outputs)


@dataclass(frozen=True)
class _Trace:
    key: str
    jaxpr: Jaxpr = field(compare=False)


@lru_cache(maxsize=MAX_CACHED_USER_LOOPS)
def _compile_trace(trace: _Trace, settings: CompilerSettings) -> Callable[..., Any]:
    return jax.jit(partial(jaxpr_as_fun(trace.jaxpr)), compiler_options=get_compiler_options(settings))


@cache
def _compile_function(function: Callable[..., Any], settings: CompilerSettings) -> Callable[..., Any]:
    return jax.jit(function, static_argnames="options", compiler_options=get_compiler_options(settings))


@cache
def compile_reduction(function: Callable[..., Any], optimization_level: int | None) -> Callable[..., Any]:
    """Compile a function that sums over the runs, without the pass that splits a sum into unvectorized windows."""
    settings = CompilerSettings(optimization_level, (SUM_SPLITTING_PASS,))
    return jax.jit(function, compiler_options=get_compiler_options(settings))


def get_compiler_options(settings: CompilerSettings) -> dict[str, Any]:
    """Return XLA's options for the simulator. The first call initializes JAX."""
    options = _find_library_options() | {"xla_cpu_prefer_vector_width": 512}
    if settings.optimization_level is not None:
        options["xla_backend_optimization_level"] = settings.optimization_level
    if settings.disabled_passes and jax.default_backend() == "cpu":
        options["xla_disable_hlo_passes"] = ",".join(settings.disabled_passes)
    return options


@cache
def _find_library_options() -> dict[str, Any]:
    # XLA delegates sums to YNNPACK, which takes up to 4 times as long on arrays as small as those of one step.
    options = {"xla_cpu_experimental_ynn_fusion_type": ""}
    try:
        jax.jit(lambda: 0, compiler_options=options)()
    except jax.errors.JaxRuntimeError:  # any release may remove an experimental option
        return {}
    return options


@contextmanager
def _forbid_host_randomness() -> Generator[None]:
    """Raise InputError where this thread uses a NumPy or Python generator, whose draw would become a constant.

    Calls are observed, because a draw that only decides a Python branch leaves no mark in the trace.
    """
    monitoring = sys.monitoring
    thread_id = threading.get_ident()

    def inspect_call(code: CodeType, offset: int, function: object, first_argument: object) -> object:
        if sys._getframe(1).f_globals.get("__name__", "").partition(".")[0] in UNMONITORED_PACKAGES:
            return monitoring.DISABLE
        receiver = getattr(function, "__self__", first_argument)
        is_random = isinstance(receiver, HOST_GENERATOR_TYPES) or function is Posterior.sample
        if is_random and threading.get_ident() == thread_id:
            raise InputError(
                f"{code.co_qualname} draws from np.random or another generator outside the simulator. The rule is "
                "compiled, so that would be one draw for all steps and runs. In a policy, use "
                "belief.random.uniform(belief.pulls.shape), belief.random.normal(belief.pulls.shape) or "
                "belief.posterior.sample_link(belief.random); elsewhere, use the method's `random` argument."
            )
        return None

    monitoring.use_tool_id(MONITORING_TOOL_ID, "bayesbandit")
    monitoring.register_callback(MONITORING_TOOL_ID, monitoring.events.CALL, inspect_call)
    monitoring.set_events(MONITORING_TOOL_ID, monitoring.events.CALL)
    try:
        yield
    finally:
        monitoring.set_events(MONITORING_TOOL_ID, monitoring.events.NO_EVENTS)
        monitoring.free_tool_id(MONITORING_TOOL_ID)
