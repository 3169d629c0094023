"""Sparse Cholesky and LU on the pattern of `Supernodes`.

The derivative of `L` solves `dL L^H + L dL^H = dA` on the factor's pattern. The transpose of that
solve is Takahashi's recurrence. These two and the products that they invert have derivatives in
terms of each other, and so to any order.
"""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from jsparse._kernels.factor.fronts import Fronts, read, walk, write
from jsparse._kernels.factor.supernodes import Supernodes
from jsparse._kernels.runtime import cpu
from jsparse._kernels.runtime.forms import Form
from jsparse._kernels.runtime.segments import take
from jsparse._kernels.runtime.table import Arrays, Kernel, Shaped, Tangent, Type, expect


def _call_cpu(name: str, result: Type, tree: Supernodes, *arrays: jax.Array) -> Arrays:
    return cpu.call(name, [result], *tree.for_cpu(), *arrays, options=[tree.n])


def _is_cholesky(triangles: Shaped) -> bool:
    """Whether the first axis is for Cholesky's `L` alone, and not for LU's `L` and `U.T`."""
    return triangles.shape[:1] != (2,)


def check_triangles(name: str, x: Type, size: int) -> None:
    """Raise unless `x` has one or two triangles of length `size`."""
    expect(name, x, [1 if _is_cholesky(x) else 2, size], *cpu.INEXACT)


def _partner(blocks: jax.Array) -> jax.Array:
    """For each triangle, the one that it multiplies: `A = triangle @ partner.mT`."""
    return blocks.conj() if _is_cholesky(blocks) else blocks[::-1]


def _diagonal_of(blocks: jax.Array) -> jax.Array:
    return jnp.triu(jnp.tril(blocks))


def _completed(blocks: jax.Array) -> jax.Array:
    """Whole matrices, from the lower triangle of each and, for LU, of its transpose."""
    # If LU's two diagonals differed by rounding, Takahashi's recurrence could blow that up.
    diagonal = _diagonal_of(blocks.real if _is_cholesky(blocks) else blocks[:1]).astype(
        blocks.dtype
    )
    return jnp.tril(blocks, -1) + diagonal + _partner(jnp.tril(blocks, -1)).mT


def _halved(blocks: jax.Array) -> jax.Array:
    """The lower triangular `B` for which `B + B^H` is a Hermitian matrix."""
    return jnp.tril(blocks, -1) + _diagonal_of(blocks.real).astype(blocks.dtype) / 2


def solve_lower(x: jax.Array, lower: jax.Array, *, left: bool, transposed: bool) -> jax.Array:
    """`x` times the inverse of `lower` or of its transpose, on the `left` or else the right."""
    return jax.lax.linalg.triangular_solve(
        lower, x, left_side=left, lower=True, transpose_a=transposed
    )


def _dense_lu(triangles: jax.Array) -> jax.Array:
    """`L` and `U.T` of small matrices, with no pivoting."""
    indices = jnp.arange(triangles.shape[-1])[None]

    def eliminate(j: jax.Array, a: jax.Array) -> jax.Array:
        column = jnp.where(indices > j, a[:, :, j] / a[:, j, j, None], 0)
        a = a - column[:, :, None] * jnp.where(indices > j, a[:, j], 0)[:, None]
        return a.at[:, :, j].set(jnp.where(indices > j, column, a[:, :, j]))

    packed = jax.lax.fori_loop(0, indices.size, eliminate, _completed(triangles)[0])
    unit = jnp.eye(indices.size, dtype=packed.dtype)[None]
    return jnp.stack([jnp.tril(packed, -1) + unit, jnp.tril(packed.mT)])


def _write_fronts(
    fronts: Fronts,
    panels: jax.Array,
    top: jax.Array,
    below: jax.Array,
    update: jax.Array | None = None,
) -> jax.Array:
    """Write the supernodes' own panels, and add `update` to their ancestors'."""
    panels = write(panels, fronts.places, jnp.concatenate([top, below], -2))
    return panels if update is None else write(panels, fronts.later_places(), update, "add")


def _read_blocks(fronts: Fronts, panels: jax.Array) -> list[jax.Array]:
    """The diagonal blocks of the supernodes' panels, and the blocks below them."""
    return jnp.split(read(panels, fronts.places), [fronts.width], -2)


@dataclasses.dataclass(frozen=True)
class Factor(Kernel, name="factor"):
    """`(tree, entries)` to the panels of the Cholesky factor for one triangle, and of LU for two.

    `entries` holds the matrix at `tree.places`, and for LU its transpose too. A pivot that fails
    leaves 0 or NaN on the diagonal.
    """

    def results(self, tree: Supernodes, entries: Type) -> Type:
        tree.check()
        check_triangles("entries", entries, tree.places.size)
        return Type((entries.shape[0], tree.size), entries.dtype)

    def reference(self, tree: Supernodes, entries: jax.Array) -> jax.Array:
        def visit(fronts: Fronts, panels: jax.Array) -> jax.Array:
            top, below = fronts.factor(panels)
            if _is_cholesky(panels):
                top = jax.lax.linalg.cholesky(_completed(top), symmetrize_input=False)
            else:
                top = _dense_lu(top)
            below = solve_lower(below, _partner(top), left=False, transposed=True)
            return _write_fronts(fronts, panels, top, below, -below @ _partner(below).mT)

        return walk(tree, visit, tree.on_entries(entries), upward=True)

    @Form("cpu")
    def on_cpu(self, tree: Supernodes, entries: jax.Array) -> Arrays:
        return _call_cpu("factor", self.types(tree, entries), tree, entries)

    def jvp(
        self, operands: tuple[Supernodes, jax.Array], tangents: tuple[object, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        tree, _ = operands
        _, change = tangents
        factor = self(*operands)
        on_diagonal = tree.places == take(tree.diagonal, tree.entry_columns)
        change = change * jnp.where(on_diagonal, 0.5, 1).astype(factor.dtype)[None]
        return factor, FactorTangent()(tree, tree.on_entries(change), factor)


class _PanelMap(Kernel):
    """`(tree, x, factor)` to panels, linear in `x`. A Hermitian matrix is given by its lower triangle."""

    cpp: ClassVar[str]  # The name that its C++ is registered under.
    takes_lu: ClassVar[bool] = False

    def adjoint(self) -> Kernel:
        raise NotImplementedError

    def results(self, tree: Supernodes, x: Type, factor: Type) -> Type:
        tree.check()
        check_triangles("factor", factor, tree.size)
        expect("x", x, factor.shape, factor.dtype)
        if not (self.takes_lu or _is_cholesky(factor)):
            raise ValueError("the factor must be Cholesky's.")
        return x

    @Form("cpu")
    def on_cpu(self, tree: Supernodes, x: jax.Array, factor: jax.Array) -> Arrays:
        return _call_cpu(self.cpp, self.types(tree, x, factor), tree, x, factor)

    def transpose(
        self, cotangent: jax.Array, tree: Supernodes, x: Shaped, factor: Shaped
    ) -> jax.Array:
        return self.adjoint()(tree, cotangent.conj(), factor).conj()


class _Product(_PanelMap):
    """It is linear in `factor` too."""

    def jvp(
        self,
        operands: tuple[Supernodes, jax.Array, jax.Array],
        tangents: tuple[object, Tangent, Tangent],
    ) -> tuple[jax.Array, jax.Array]:
        tree, x, factor = operands
        _, dx, dfactor = tangents
        terms = []
        if dx is not None:
            terms.append(self(tree, dx, factor))
        if dfactor is not None:
            terms.append(self(tree, x, dfactor))
        return self(*operands), sum(terms[1:], start=terms[0])


class _Solve(_PanelMap):
    """The inverse of `product`."""

    product: ClassVar[_Product]

    def jvp(
        self,
        operands: tuple[Supernodes, jax.Array, jax.Array],
        tangents: tuple[object, Tangent, Tangent],
    ) -> tuple[jax.Array, jax.Array]:
        tree, _, factor = operands
        _, change, dfactor = tangents
        result = self(*operands)
        if dfactor is not None:
            moved = self.product(tree, result, dfactor)
            change = -moved if change is None else change - moved
        return result, self(tree, change, factor)


@dataclasses.dataclass(frozen=True)
class SymmetricProduct(_Product, name="symmetric_product"):
    """`x L^H + L x^H` on the pattern, with its diagonal halved."""

    cpp = "symmetric_product"

    def adjoint(self) -> Kernel:
        return HermitianProduct()

    def reference(self, tree: Supernodes, x: jax.Array, factor: jax.Array) -> jax.Array:
        def visit(fronts: Fronts, out: jax.Array) -> jax.Array:
            half = read(x, fronts.places) @ read(factor, fronts.places).conj().mT
            whole = _halved(half + half.conj().mT)
            width = fronts.width
            out = write(out, fronts.places, whole[..., :width], "add")
            return write(out, fronts.later_places(), whole[..., width:, width:], "add")

        return walk(tree, visit, jnp.zeros_like(x), upward=True)

    def transpose(
        self, cotangent: jax.Array, tree: Supernodes, x: Shaped, factor: Shaped
    ) -> jax.Array:
        # It is symmetric in its two arrays, so only the known one matters.
        linear, known = (x, factor) if isinstance(x, Type) else (factor, x)
        return super().transpose(cotangent, tree, linear, known)


@dataclasses.dataclass(frozen=True)
class HermitianProduct(_Product, name="hermitian_product"):
    """`x L` on the pattern, for a Hermitian `x`, with the real part of its diagonal."""

    cpp = "hermitian_product"

    def adjoint(self) -> Kernel:
        return SymmetricProduct()

    def reference(self, tree: Supernodes, x: jax.Array, factor: jax.Array) -> jax.Array:
        def visit(fronts: Fronts, out: jax.Array) -> jax.Array:
            x11, x21 = _read_blocks(fronts, x)
            l11, l21 = _read_blocks(fronts, factor)
            top = _completed(_completed(x11) @ l11 + x21.conj().mT @ l21)
            below = x21 @ l11 + _completed(read(x, fronts.later_places())) @ l21
            return _write_fronts(fronts, out, top, below)

        return walk(tree, visit, jnp.zeros_like(x), upward=False)

    def transpose(
        self, cotangent: jax.Array, tree: Supernodes, x: Shaped, factor: Shaped
    ) -> jax.Array:
        if isinstance(x, Type):
            return super().transpose(cotangent, tree, x, factor)
        return self(tree, x, cotangent.conj()).conj()


@dataclasses.dataclass(frozen=True)
class FactorTangent(_Solve, name="factor_tangent"):
    """How `L` changes when the matrix changes by `x + x^H`."""

    cpp = "factor_tangent"
    product = SymmetricProduct()

    def adjoint(self) -> Kernel:
        return Takahashi()

    def reference(self, tree: Supernodes, x: jax.Array, factor: jax.Array) -> jax.Array:
        def visit(fronts: Fronts, out: jax.Array) -> jax.Array:
            x11, x21 = _read_blocks(fronts, x)
            u11, u21 = _read_blocks(fronts, out)  # The updates from the descendants.
            l11, l21 = fronts.factor(factor)
            change = x11 + x11.conj().mT + _completed(u11)
            change = solve_lower(change, l11, left=True, transposed=False)
            change = solve_lower(change, l11.conj(), left=False, transposed=True)
            top = l11 @ _halved(change)
            below = x21 + u21 - l21 @ top.conj().mT
            below = solve_lower(below, l11.conj(), left=False, transposed=True)
            half = below @ l21.conj().mT
            return _write_fronts(fronts, out, top, below, -half - half.conj().mT)

        return walk(tree, visit, jnp.zeros_like(x), upward=True)


@dataclasses.dataclass(frozen=True)
class Takahashi(_Solve, name="takahashi"):
    """The Hermitian `Z` for which `Z L` is `x` on the pattern. For `x = 1 / diag(L)` it is the inverse.

    For LU it is Erisman and Tinney's recurrence, for `Z L` and `Z.T U.T`.
    """

    cpp = "takahashi"
    product = HermitianProduct()
    takes_lu = True

    def adjoint(self) -> Kernel:
        return FactorTangent()

    def reference(self, tree: Supernodes, x: jax.Array, factor: jax.Array) -> jax.Array:
        def visit(fronts: Fronts, out: jax.Array) -> jax.Array:
            x11, x21 = _read_blocks(fronts, x)
            l11, l21 = fronts.factor(factor)
            known = _completed(read(out, fronts.later_places()))
            below = solve_lower(x21 - known @ l21, l11, left=False, transposed=False)
            middle = _completed(_partner(l11).mT @ jnp.tril(x11 - _partner(below).mT @ l21))
            top = solve_lower(middle, _partner(l11), left=True, transposed=True)
            top = _completed(solve_lower(top, l11, left=False, transposed=False))
            return _write_fronts(fronts, out, top, below)

        return walk(tree, visit, jnp.zeros_like(x), upward=False)
