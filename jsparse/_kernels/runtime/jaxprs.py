"""What the readers of traced programs know about JAX's primitives."""

from typing import cast

import jax
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

Program = Jaxpr | ClosedJaxpr

# Each element of the result comes from the same element of the operands, after broadcasting.
_ELEMENTWISE = """abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e
    cbrt ceil clamp clz complex conj convert_element_type copy cos cosh digamma div eq erf erf_inv erfc
    exp exp2 expm1 floor ge gt igamma igammac imag integer_pow is_finite le lgamma log log1p logistic lt
    max min mul ne neg nextafter not or polygamma population_count pow real reduce_precision rem round
    rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh sqrt square sub
    tan tanh xor name pvary reshard sharding_constraint stop_gradient jsparse_check_derivative"""
ELEMENTWISE = frozenset(_ELEMENTWISE.split())

# These run their one inner program on their operands.
CALLS = frozenset(["jit", "remat2", "closed_call", "custom_jvp_call", "custom_vjp_call"])


def type_of(x: Var | Literal) -> ShapedArray:
    """The shape and dtype of an array or a `Ref` in a program."""
    return cast(ShapedArray, x.aval)


def opened(program: Program) -> tuple[Jaxpr, list[jax.Array]]:
    """The equations of a program, closed or not, and the values of its constants."""
    if isinstance(program, ClosedJaxpr):
        return program.jaxpr, list(program.consts)
    return program, []


def inner_programs(eqn: JaxprEqn) -> list[Program]:
    """The programs among the parameters of an equation, in the order of the parameters' names."""
    return [x for x in jax.tree.leaves(dict(eqn.params)) if isinstance(x, Program)]
