"""`SparseArray`: the leaves, the static facts, and the view of every format that ops share."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, TypeGuard, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jsparse._core import status as statuses
from jsparse._core.arguments import INT32, INT64, Shape, as_dense, index_dtype
from jsparse._core.batching import Batchable, batched_jit, constant_folded, runs_on_numpy
from jsparse._core.leaves import check_leaves
from jsparse._kernels.runtime.host import to_numpy
from jsparse._kernels.runtime.jax_compat import Tracer, run_now
from jsparse._kernels.runtime.segments import masked, masked_for_derivatives
from jsparse._kernels.structure.pattern import Leaves, Pattern

if TYPE_CHECKING:
    from jsparse._methods import Methods
else:
    Methods = object  # Its members need the ops, so `_methods` adds them once those exist.

FORMATS: dict[str, type[SparseArray]] = {}  # By name. Each adds itself.
_PICKLE_VERSION = 1
_ARRAYS = (jax.Array, np.ndarray, np.generic, jax.ShapeDtypeStruct)

T = TypeVar("T")
S = TypeVar("S", bound="SparseArray")


class SparseArray(Batchable, Methods):
    """An immutable sparse array: a `COO`, `CSR`, `CSC` or `BSR`.

    Its shape reads batch axes, sparse axes, dense axes. Stored entries fill the first `nnz` of
    `capacity` slots, in order and each position once. The other slots are padding.

    Attributes:
      indices: Where each slot is. Padding holds the axis size.
      values: What each slot holds, of shape `(*batch_shape, capacity, *dense_shape)`.
      status: Whether the array has failed, and why. Read it through `ok` and `check`.
      format: `"coo"`, `"csr"`, `"csc"` or `"bsr"`.

    Examples:
      >>> x = js.asarray([[0., 2.], [3., 0.]], capacity=3)
      >>> x
      COO(float32[2,2], nnz=2, capacity=3)
      >>> isinstance(x, js.SparseArray), x.mask
      (True, Array([ True,  True, False], dtype=bool))
    """

    format: ClassVar[str]
    _fields: ClassVar[tuple[str, ...]]
    _compressed: ClassVar[bool]  # Whether it is a matrix with an `indptr`.
    _by_columns: ClassVar[bool] = False
    indices: jax.Array
    values: jax.Array
    status: jax.Array
    _shape: Shape  # Without batch axes.

    def __init_subclass__(cls) -> None:
        if "format" not in vars(cls):
            return
        FORMATS[cls.format] = cls
        keys = [jax.tree_util.GetAttrKey(name) for name in cls._fields]
        jax.tree_util.register_pytree_with_keys(
            cls,
            lambda x: (list(zip(keys, x._flatten()[0], strict=True)), x._shape),
            cls._unflatten,
            cls._flatten,
        )
        jax.export.register_pytree_node_serialization(
            cls,
            serialized_name=f"jsparse.{cls.__name__}",
            serialize_auxdata=lambda shape: json.dumps(shape).encode(),
            deserialize_auxdata=lambda data: tuple(json.loads(data)),
        )

    def _flatten(self) -> tuple[list[Any], Shape]:
        fields = self.__dict__
        return [fields[name] for name in self._fields], fields["_shape"]

    @classmethod
    def _unflatten(cls, shape: Shape, leaves: Any) -> Self:
        x = object.__new__(cls)
        x.__dict__.update(zip(cls._fields, leaves, strict=True), _shape=shape)
        return x

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(
            f"Sparse arrays are immutable: cannot set {name}. Use with_values or .at."
        )

    def __getstate__(self) -> dict[str, Any]:
        # As NumPy arrays, since JAX would cut 64-bit leaves short when loading with x64 off.
        leaves, shape = self._flatten()
        leaves = [to_numpy(x) if isinstance(x, jax.Array) else x for x in leaves]
        return {
            "version": _PICKLE_VERSION,
            "shape": shape,
            **dict(zip(self._fields, leaves, strict=True)),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != _PICKLE_VERSION:
            raise ValueError(
                f"This pickle has format version {state['version']}. Upgrade jsparse to load it."
            )
        for name in self._fields:
            leaf = state[name]
            if isinstance(leaf, np.ndarray):
                leaf = on_device(as_dense("pickle", name, leaf))
            self.__dict__[name] = leaf
        self.__dict__["_shape"] = state["shape"]

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: Any) -> Self:
        return jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, jax.Array) else leaf, self)

    @property
    def batch_shape(self) -> Shape:
        """The leading axes, which every leaf has."""
        return getattr(self.status, "shape", ())

    @property
    def shape(self) -> Shape:
        """The sizes of the batch, sparse and dense axes."""
        return self.batch_shape + self._shape

    @property
    def ndim(self) -> int:
        """The number of axes of all three kinds."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of cells, stored or not."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the values."""
        return self.values.dtype

    @property
    def sparse_ndim(self) -> int:
        """The number of axes that the indices cover."""
        raise NotImplementedError

    @property
    def capacity(self) -> int:
        """The number of slots in each member of the batch."""
        raise NotImplementedError

    @property
    def nnz(self) -> jax.Array:
        """The number of stored entries, stored zeros included."""
        return self._slots_used

    @property
    def _slots_used(self) -> jax.Array:
        """The number of slots in use."""
        return query(self._indices_alone(), what=SparseArray._nnz)

    @property
    def mask(self) -> jax.Array:
        """True at the slots that hold an entry."""
        return query(self._indices_alone(), what=SparseArray._mask)

    @property
    def coords(self) -> tuple[jax.Array, ...]:
        """Each slot's index, as an array per sparse axis."""
        return query(self._indices_alone(), what=SparseArray._coords)

    @property
    def ok(self) -> jax.Array:
        """False if this array, or one it was computed from, overflowed or had a bad index."""
        return query(self._pattern(), what=SparseArray._ok)

    def check(self) -> Self:
        """Return this array, or raise the error that made it fail.

        Raises:
          CapacityError: An op that it came from overflowed. `needed` is the capacity to try.
          IndexError: An op that it came from had an index out of range.
          ValueError: It is damaged, or its leaves disagree.
          TypeError: It is traced. Use `ok` there.
        """
        self._check_leaves()
        if isinstance(self.status, Tracer):
            raise TypeError(
                "A traced sparse array cannot be checked or taken to the host. "
                "Use .ok inside the function, or call this on its result."
            )
        if error := statuses.error_of(self.status):
            raise error
        return self

    def block_until_ready(self) -> Self:
        """Wait until the leaves are computed, and return this array."""
        return jax.block_until_ready(self)

    def __repr__(self) -> str:
        name, leaves = type(self).__name__, self._flatten()[0]
        if not all(isinstance(x, _ARRAYS) for x in leaves):
            pairs = zip(self._fields, leaves, strict=True)
            fields = ", ".join(f"{field}={leaf!r}" for field, leaf in pairs)
            return f"{name}(shape={self._shape}, {fields})"
        return f"{name}({', '.join(self._facts())})".replace("\n", "")

    def _facts(self) -> list[str]:
        facts = [f"{self.dtype}[{','.join(map(str, self.shape))}]"]
        if self.batch_shape:
            facts.append(f"batch_shape={self.batch_shape}")
        facts += self._layout_facts()
        capacity = f"capacity={self.capacity}"
        pattern = (*self._index_leaves, self.status)
        if any(isinstance(leaf, Tracer | jax.ShapeDtypeStruct) for leaf in pattern):
            return [*facts, capacity]
        if error := statuses.error_of(self.status):
            return [*facts, capacity, f"failed with {type(error).__name__}: {error}"]
        nnz = np.array2string(to_numpy(self.nnz), threshold=8, separator=",")
        return [*facts, f"nnz={nnz}", capacity]

    def _layout_facts(self) -> list[str]:
        return [f"sparse_ndim={self.sparse_ndim}"] if self._dense_shape else []

    # NumPy must defer to our operators, and never densify.
    __array_priority__ = 1000

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise would_densify("Converting a sparse array to NumPy")

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def _sparse_shape(self) -> Shape:
        return self._shape[: self.sparse_ndim]

    @property
    def _dense_shape(self) -> Shape:
        return self._shape[self.sparse_ndim :]

    @property
    def _layout(self) -> tuple[Any, ...]:
        """What arrays share if they differ only in their entries, capacity and dtypes."""
        return self.format, self.batch_shape, self._shape, self.sparse_ndim

    @classmethod
    def _axis_order(cls, sparse_ndim: int) -> Shape:
        """The sparse axes, from the one that changes slowest along the slots."""
        return (1, 0) if cls._by_columns else tuple(range(sparse_ndim))

    @property
    def _order(self) -> Shape:
        return self._axis_order(self.sparse_ndim)

    def _in_order(self, per_axis: Sequence[T]) -> tuple[T, ...]:
        """An item for each sparse axis, in `_order`. It is its own inverse."""
        return tuple(per_axis[axis] for axis in self._order)

    @property
    def _index_leaves(self) -> Leaves:
        """`indptr`, if there is one, and `indices`."""
        return tuple(self.__dict__[name] for name in self._fields[:-2])

    def _replace(self, **fields: Any) -> Self:
        """A copy with other leaves or another `_shape`, unchecked."""
        x = object.__new__(type(self))
        own = {name: self.__dict__[name] for name in (*self._fields, "_shape")}
        x.__dict__.update(own, **fields)
        return x

    def _with_raw_values(self, values: Any) -> Self:
        """This pattern with `values` as they are, which may have other dense axes."""
        dense_shape = values.shape[len(self.batch_shape) + 1 :]
        return self._replace(values=values, _shape=self._sparse_shape + dense_shape)

    @property
    def _kernel_pattern(self) -> Pattern:
        """The pattern as kernels see it, with the axes in `_order`."""
        return Pattern(self._index_leaves, self._in_order(self._shape))

    def _check_leaves(self) -> None:
        check_leaves(type(self), self._shape, vars(self))

    def _pattern(self) -> Self:
        """This array without its values, which is concrete even if they are traced."""
        self._check_leaves()
        return self._replace(values=None)

    @property
    def _has_concrete_pattern(self) -> bool:
        """Whether the indices are known. The status may still be traced, as a Jacobian's is."""
        return not any(isinstance(leaf, Tracer) for leaf in self._index_leaves)

    def _indices_alone(self) -> Self:
        """`_pattern`, for work that ignores failure. A traced status alone does not make it traced."""
        pattern = self._pattern()
        if isinstance(self.status, Tracer) and self._has_concrete_pattern:
            return pattern._replace(status=np.full(self.batch_shape, statuses.HEALTHY, np.int32))
        return pattern

    def _indexed_by(self, dtype: np.dtype) -> Self:
        """This array with indices of `dtype`."""
        leaves = {name: self.__dict__[name].astype(dtype) for name in self._fields[:-2]}
        return self._replace(**leaves)

    # What each format defines for itself.

    @classmethod
    def _index_shapes(cls, shape: Shape, indices: Shape) -> tuple[int, dict[str, Shape]]:
        """For a member whose `indices` have that shape, its sparse axes and its index leaves' shapes."""
        raise NotImplementedError

    @classmethod
    def _check_size(cls, shape: Shape, entries: int) -> None:
        """Raise if sparse axes of `shape` would take far more memory than their entries."""

    def _padding_index(self, shape: Shape) -> Any:
        """What `indices` holds at a padding slot, if the array has `shape`."""
        raise NotImplementedError

    def _tidied(self, values: jax.Array) -> jax.Array:
        """For one member, `values` with zeros for padding, or NaN throughout if it has failed."""
        raise NotImplementedError

    # A slot of any format but BSR holds one cell of the sparse axes, so these change nothing.

    @property
    def _cells_per_slot(self) -> Shape:
        """Along each sparse axis."""
        return (1,) * self.sparse_ndim

    def _as_blocks(self) -> SparseArray:
        """The same leaves as an array whose `shape` ends with `_shape`."""
        return self

    def _from_blocks(self, blocks: SparseArray) -> SparseArray:
        """The reverse of `_as_blocks`, for a result computed from it."""
        return blocks

    def _tiled(self, dense: Any) -> Any:
        """A dense array that broadcasts to `shape`, with the axes of `_as_blocks()` instead."""
        return dense

    def _untiled(self, dense: Any) -> Any:
        """The reverse of `_tiled`."""
        return dense

    # The rest is for functions under `batched_jit`, which see one member of a batch.

    def _member(self) -> Self:
        """This array with index leaves that kernels take, marked as damaged if they made no sense."""
        dtypes = {leaf.dtype for leaf in self._index_leaves}
        if self.status.dtype == INT32 and dtypes in ({INT32}, {INT64}):
            return self
        if self.status.dtype == jax.dtypes.float0:
            raise TypeError(
                "This is jax.grad's result for a whole sparse array, and has no indices. Use js.grad."
            )
        x = self._indexed_by(index_dtype(self._sparse_shape, *self._index_leaves))
        integers = all(jnp.issubdtype(leaf.dtype, jnp.integer) for leaf in self._index_leaves)
        sound = integers and self.status.dtype == INT32
        return x if sound else x._replace(status=jnp.int32(statuses.DAMAGED))

    def _ok(self) -> jax.Array:
        return self.status == statuses.HEALTHY

    def _nnz(self) -> jax.Array:
        return self._kernel_pattern.nnz()

    def _mask(self) -> jax.Array:
        return self._kernel_pattern.mask()

    def _coords(self) -> tuple[jax.Array, ...]:
        return self._in_order(self._kernel_pattern.coords())

    def _clean_values(self, fill: Any = 0) -> jax.Array:
        """The values with `fill` for padding."""
        return masked(self._mask(), self.values, fill)

    def _safe_values(self, fill: Any = 0) -> jax.Array:
        """For an op that discards its result's padding: clean only if a derivative is taken."""
        return masked_for_derivatives(self._mask(), self.values, fill)


@constant_folded
@batched_jit
@runs_on_numpy
def query(x: SparseArray, *, what: Any) -> Any:
    """`what` of each member of the batch."""
    return what(x)


def wrap(format: str, leaves: Leaves, values: Any, status: Any, shape: Shape) -> SparseArray:
    """An array of these leaves, unchecked. `shape` has no batch axes."""
    return FORMATS[format]._unflatten(shape, (*leaves, values, status))


def on_device(tree: Any) -> Any:
    """Host arrays as JAX arrays that are concrete even inside `jit`."""
    with run_now():
        return jax.tree.map(
            lambda x: x if isinstance(x, jax.Array) else jax.device_put(np.array(x)), tree
        )


def issparse(x: Any) -> TypeGuard[SparseArray]:
    """Whether `x` is a `SparseArray`.

    Args:
      x: Anything.

    Returns:
      True for a COO, CSR, CSC or BSR. False for another library's array, which `asarray` converts.

    Examples:
      >>> js.issparse(js.eye(2)), js.issparse(jnp.eye(2))
      (True, False)
    """
    return isinstance(x, SparseArray)


def expect_sparse(op: str, x: T, name: str = "x") -> T:
    if not isinstance(x, SparseArray):
        fix = getattr(type(x), "_way_to_sparse", "Use js.asarray.")
        raise TypeError(f"{op}: {name} must be a sparse array, got {type(x).__name__}. {fix}")
    x._check_leaves()
    return x


def checked_if_known(x: S) -> S:
    """`x.check()`, for work that needs a concrete pattern and passes a traced failure on."""
    x._indices_alone().check()
    return x


def would_densify(what: str) -> TypeError:
    return TypeError(
        f"{what} would fill in the absent entries. Use js.io.to_scipy for code that takes SciPy's "
        "arrays, todense() for a dense one, or js.map_values to change the stored entries alone."
    )


def format_for(wanted: str, sparse_ndim: int) -> str:
    """The format `wanted` if it can hold that many sparse axes, and otherwise COO."""
    return wanted if sparse_ndim == 2 else "coo"
