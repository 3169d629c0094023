"""Substitution with a supernodal factor."""

import dataclasses

import jax

from jsparse._kernels.factor.fronts import Fronts, walk
from jsparse._kernels.factor.multifrontal import check_triangles, solve_lower
from jsparse._kernels.factor.supernodes import Supernodes
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import scatter, take
from jsparse._kernels.runtime.table import (
    Arrays,
    Axis,
    BatchForm,
    Kernel,
    Type,
    expect,
    more_columns,
)


@dataclasses.dataclass(frozen=True)
class Sweep(Kernel, name="sweep"):
    """`(tree, factor, b)` to the solution for each column of `b`, with one triangle or its transpose.

    Its derivatives come from `jax.lax.custom_linear_solve`, which binds it again.
    """

    triangle: int  # 0 for `L`, and 1 for `U.T`.
    transposed: bool

    def results(self, tree: Supernodes, factor: Type, b: Type) -> Type:
        tree.check()
        check_triangles("factor", factor, tree.size)
        expect("b", b, [tree.n, None], factor.dtype)
        if self.triangle >= factor.shape[0]:
            raise ValueError("the factor must be LU's.")
        return b

    def batch_form(
        self, operands: tuple[Supernodes, Type, Type], axes: tuple[object, Axis, Axis]
    ) -> BatchForm | None:
        return more_columns(self, axes)

    def reference(self, tree: Supernodes, factor: jax.Array, b: jax.Array) -> jax.Array:
        def visit(fronts: Fronts, x: jax.Array) -> jax.Array:
            top, below = (block[0] for block in fronts.factor(factor[self.triangle, None]))
            own = take(x, fronts.columns)
            if self.transposed:
                own = own - below.mT @ take(x, fronts.later)
            own = solve_lower(own, top, left=True, transposed=self.transposed)
            x = scatter(x, fronts.columns, own)
            return x if self.transposed else scatter(x, fronts.later, -below @ own, "add")

        return walk(tree, visit, b, upward=not self.transposed)

    @Form("cpu")
    def on_cpu(self, tree: Supernodes, factor: jax.Array, b: jax.Array) -> Arrays:
        options = [self.triangle, self.transposed]
        result = self.types(tree, factor, b)
        return cpu.call("sweep", [result], *tree.for_cpu(), factor, b, options=options)
