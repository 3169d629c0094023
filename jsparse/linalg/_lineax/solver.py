"""A sparse factorisation as a Lineax solver."""

import dataclasses
import hashlib
from collections.abc import Hashable

import equinox
import jax
import jax.numpy as jnp
import lineax
import numpy as np
from jax.flatten_util import ravel_pytree

from jsparse._core import status as statuses
from jsparse._core.array import SparseArray, on_device
from jsparse._core.convert import to_format
from jsparse._core.formats import CSR
from jsparse._kernels.factor.diagnostics import sound_error
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import run_now
from jsparse._ops.reductions import count_nonzero
from jsparse._transforms.jacobian import pattern_at
from jsparse._transforms.recovery import Recovery
from jsparse.linalg._arguments import widened
from jsparse.linalg._direct.methods import DIRECT
from jsparse.linalg._direct.pivoted import Unplanned
from jsparse.linalg._direct.plan import Plan, make_plan
from jsparse.linalg._direct.room import room_by_guess
from jsparse.linalg._direct.solver import Direct, check_plan
from jsparse.linalg._lineax.operator import SparseOperator
from jsparse.linalg._solve import Options

_OP = "as_solver"
# A library traces a solver many times, and each trace finds its pattern again.
_MOST_KEPT = 4
_analysed: dict[Hashable, tuple[Recovery, Plan]] = {}

_Extras = dict[str, object]
_Structure = tuple[tuple[jax.ShapeDtypeStruct, ...], jax.tree_util.PyTreeDef]


@dataclasses.dataclass(frozen=True)
class Held:
    """A plan that `jit` does not trace, so that its pattern can be coloured."""

    __module__ = "jsparse._stored"
    plan: Plan | None


def _hashable(structure: object) -> _Structure:
    leaves, tree = jax.tree.flatten(structure)
    return tuple(leaves), tree


def _unravelled(structure: _Structure, vector: jax.Array) -> object:
    leaves, tree = structure
    parts = jnp.split(vector, np.cumsum([x.size for x in leaves[:-1]], dtype=int))
    parts = [x if leaf.dtype.kind == "c" else x.real for x, leaf in zip(parts, leaves, strict=True)]
    return tree.unflatten(
        [x.reshape(leaf.shape).astype(leaf.dtype) for x, leaf in zip(parts, leaves, strict=True)]
    )


def _product(vector: jax.Array, operator: lineax.AbstractLinearOperator) -> jax.Array:
    return ravel_pytree(operator.mv(_unravelled(_hashable(operator.in_structure()), vector)))[0]


def _found_pattern(operator: lineax.AbstractLinearOperator, zeros: jax.Array) -> SparseArray:
    arrays, rest = equinox.partition(operator, equinox.is_array)
    try:
        return pattern_at(
            lambda x, arrays: _product(x, equinox.combine(arrays, rest)), zeros, arrays
        )[0]
    except MemoryError as error:
        raise MemoryError(
            f"{_OP}: the operator is not sparse as far as its program shows, perhaps since Lineax traces its "
            "indices. Pass plan=js.linalg.analyze(pattern, kind=...), with a pattern from js.jacobian_pattern."
        ) from error


def _pattern_of(plan: Plan) -> SparseArray:
    with run_now():
        values = on_device(np.ones(len(plan.indices), bool))
        return CSR(plan.indptr, plan.indices, values, (plan.tree.n, plan.tree.n))


def _analysis(
    pattern: SparseArray, kind: str, plan: Plan | None, dtype: np.dtype
) -> tuple[Recovery, Plan]:
    """The colouring and the plan for a concrete CSR pattern, which are made once."""
    digests = [hashlib.sha256(to_numpy(leaf).tobytes()).digest() for leaf in pattern._index_leaves]
    key = (*digests, kind, plan)
    if key not in _analysed:
        if len(_analysed) == _MOST_KEPT:
            del _analysed[next(iter(_analysed))]
        ones = pattern._with_raw_values(np.ones(pattern.capacity, dtype))
        _analysed[key] = Recovery(_OP, pattern), plan or make_plan(_OP, ones, kind, "auto")
    return _analysed[key]


def _is_identity(A: SparseArray) -> jax.Array:
    return A.ok & (A.diagonal() == 1).all() & (count_nonzero(A) == len(A))


class _State(equinox.Module):
    """The factors of a matrix, which stand for its transpose or conjugate too."""

    factors: Direct
    is_identity: jax.Array  # If so, there are no factors.
    structures: tuple[_Structure, _Structure] = equinox.field(static=True)  # Of `x`, then of `b`.
    transposed: bool = equinox.field(static=True, default=False)
    conjugated: bool = equinox.field(static=True, default=False)


class SparseSolver(lineax.AbstractLinearSolver):
    """What `as_solver` returns."""

    __module__ = "jsparse._stored"
    method: str = equinox.field(static=True)
    held: Held = equinox.field(static=True)

    def _matrix_and_plan(
        self, operator: lineax.AbstractLinearOperator
    ) -> tuple[SparseArray, Plan | None]:
        plan, size = self.held.plan, operator.in_size()
        if plan is not None:
            check_plan(_OP, plan, self.method, size)
        while isinstance(operator, lineax.TaggedLinearOperator):
            operator = operator.operator
        if isinstance(operator, SparseOperator):
            matrix = to_format(operator.matrix, "csr")
            if plan is None and matrix._has_concrete_pattern:
                _, plan = _analysis(matrix, self.method, None, matrix.dtype)
            return matrix, plan
        dtype = jnp.result_type(*jax.tree.leaves(operator.in_structure()))
        zeros = jnp.zeros(size, dtype)
        pattern = _found_pattern(operator, zeros) if plan is None else _pattern_of(plan)
        recovery, plan = _analysis(pattern, self.method, plan, dtype)
        return recovery.jacobian(lambda x: _product(x, operator), zeros), plan

    def init(self, operator: lineax.AbstractLinearOperator, options: _Extras) -> _State:
        if operator.in_size() != operator.out_size():
            raise ValueError(
                f"{_OP}: the operator must be square, got {operator.out_size()} by {operator.in_size()}. For "
                "least squares, use lineax.Normal(js.linalg.as_solver('cholesky'))."
            )
        matrix, plan = self._matrix_and_plan(operator)
        given = matrix.dtype
        matrix = widened(jax.lax.stop_gradient(matrix), given)
        # Diffrax starts each step with the identity, which it never uses. A failed matrix takes no work.
        is_identity = _is_identity(matrix)
        skipped = statuses.combine(matrix.status, statuses.unless(~is_identity, statuses.DAMAGED))
        matrix = matrix._replace(status=skipped)
        rtol = jnp.asarray(sound_error(matrix.dtype), matrix.values.real.dtype)
        factors: Direct
        if plan is None:
            hermitian = self.method != "lu"
            room = room_by_guess(matrix, hermitian=hermitian)
            factors = Unplanned.of(matrix, rtol, given, room, hermitian=hermitian)
        else:
            factors = DIRECT[self.method].factorize(_OP, matrix, Options(given, plan, rtol))
        structures = _hashable(operator.in_structure()), _hashable(operator.out_structure())
        return _State(factors, is_identity, structures)

    def compute(
        self, state: _State, vector: object, options: _Extras
    ) -> tuple[object, lineax.RESULTS, _Extras]:
        """A solve that fails its check is NaN, which Lineax reports as singular."""
        b = ravel_pytree(vector)[0].astype(state.factors.A.dtype)
        x = state.factors.solve_or_nan(b.conj() if state.conjugated else b, state.transposed)
        x = jnp.where(state.is_identity, b, x.conj() if state.conjugated else x)
        return _unravelled(state.structures[0], x), lineax.RESULTS.successful, {}

    def transpose(self, state: _State, options: _Extras) -> tuple[_State, _Extras]:
        swapped = state.structures[::-1]
        return dataclasses.replace(
            state, structures=swapped, transposed=not state.transposed
        ), options

    def conj(self, state: _State, options: _Extras) -> tuple[_State, _Extras]:
        return dataclasses.replace(state, conjugated=not state.conjugated), options

    def assume_full_rank(self) -> bool:
        return True
