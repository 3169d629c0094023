"""Every use of a JAX interface that changes between releases."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jax._src import config as _config
from jax._src.array import ArrayImpl as ConcreteArray
from jax._src.interpreters import pxla as _pxla
from jax.core import ShapedArray, Tracer
from jax.extend.core import JaxprEqn, Primitive, find_top_trace
from jax.interpreters import ad, batching, mlir
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec, Sharding
from jax.typing import ArrayLike, DTypeLike

from jsparse._kernels.runtime.host import to_numpy

__all__ = ["ConcreteArray", "Primitive", "Tracer", "ad", "batching"]

# The platforms that a kernel can have a form of its own for.
PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
_NO_MESH = AbstractMesh((), ())
with jax.core.eval_context():
    _NO_TRACE = find_top_trace(())
_SPECIAL_OPTIONS = (
    "jax_disable_jit",
    "jax_debug_nans",
    "jax_debug_infs",
    "jax_transfer_guard_host_to_device",
    "jax_transfer_guard_device_to_host",
)

Device = Any  # Type checkers cannot see the members of `jax.Device`.
# The axes of a mesh that split one axis of an array, as a `PartitionSpec` names them.
MeshAxes = str | tuple[str, ...] | None


def is_concrete(tree: object) -> bool:
    return not any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def types_of(leaves: Sequence[object]) -> tuple[ShapedArray, ...]:
    return tuple([x.aval if type(x) is ConcreteArray else jax.typeof(x) for x in leaves])


def is_untransformed() -> bool:
    """Whether no `jit`, `grad` or other transformation is under way, or `run_now` hides it."""
    return find_top_trace(()) is _NO_TRACE


def option(name: str) -> Any:
    """One of JAX's. `jax.config.values` would read them all."""
    return getattr(jax.config, name)


def settings() -> Hashable:
    """All options of JAX's on which a trace may depend."""
    return _config.trace_context()


def has_plain_settings() -> bool:
    """Whether a `jit` would just run on one device, with no mesh, debugging or guard on transfers."""
    return jax.sharding.get_abstract_mesh().empty and not any(map(option, _SPECIAL_OPTIONS))


def adopt(
    x: np.ndarray, aval: ShapedArray, sharding: Sharding, device: Device, committed: bool
) -> jax.Array:
    """`jax.device_put` in a tenth of its time, for a result of any weak type."""
    return _pxla.batched_device_put(aval, sharding, [x], [device], committed, enable_x64=True)


def kernel_and_options(eqn: JaxprEqn) -> tuple[str, list[int]]:
    """The attributes that `cpu.call` gave an equation."""
    attributes = dict(eqn.params["attributes"])
    return attributes["kernel"], attributes["options"].val.tolist()


def without_tangent(x: Any) -> Any:
    """`x` with no derivative, and concrete if only differentiation was tracing it."""
    if not isinstance(x, Tracer):
        return x
    value = x.to_concrete_value()
    return jax.lax.stop_gradient(x) if value is None else value


def is_staging() -> bool:
    """Whether ops are being recorded for later, as in `jit` or `scan`, rather than run."""
    return isinstance(jax.lax.iota("int32", 1), Tracer)


@contextlib.contextmanager
def _outside_shard_map() -> Iterator[None]:
    # Results would lie on the mesh of `jax.set_mesh`, and `shard_map` cannot close over those.
    # JAX has no public way to unset it during a trace, so the import is kept to this one path.
    from jax._src.mesh import empty_concrete_mesh
    from jax._src.sharding_impls import _internal_use_concrete_mesh

    with (
        jax.core.eval_context(),
        jax.sharding.use_abstract_mesh(_NO_MESH),
        _internal_use_concrete_mesh(empty_concrete_mesh),
    ):
        yield


def run_now() -> contextlib.AbstractContextManager[None]:
    """A context in which ops on concrete arrays run at once, even while a function is traced."""
    inside = jax.sharding.get_abstract_mesh().manual_axes
    return _outside_shard_map() if inside else jax.core.eval_context()


def is_sharded(x: ArrayLike) -> bool:
    """Whether the type of `x` says that an explicit mesh splits it."""
    return any(jax.typeof(x).sharding.spec)


def without_explicit_sharding(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, laid out by the compiler, since an explicit mesh has no rule for most gathers.

    Batch axes that `vmap` adds keep their sharding. A function whose own arguments are sharded
    is left as it is, so that its results can follow them.
    """

    def call(*args: object) -> Any:
        axes = jax.sharding.get_abstract_mesh().explicit_axes
        if not axes or any(is_sharded(x) for x in jax.tree.leaves(args)):
            return f(*args)
        return jax.sharding.auto_axes(f, axes=axes, out_sharding=PartitionSpec())(*args)

    return call


def _varying(x: ArrayLike) -> frozenset[Hashable]:
    return jax.typeof(x).manual_axis_type.varying


def vary_like(arrays: Sequence[Any], models: Sequence[ArrayLike]) -> list[Any]:
    """Mark `arrays` as varying over each `shard_map` axis that one of `models` varies over.

    The cast transposes to a sum over devices, without which gradients are silently wrong.
    """
    axes = frozenset().union(*map(_varying, models))

    def vary(x: jax.Array) -> jax.Array:
        missing = tuple(sorted(axes - _varying(x), key=str))
        return jax.lax.pcast(x, missing, to="varying") if missing else x

    return [vary(x) for x in arrays]


def vary_together(*args: object) -> Any:
    """`args`, all varying over the same `shard_map` axes, which `custom_linear_solve` needs."""
    leaves, tree = jax.tree.flatten(args)
    return jax.tree.unflatten(tree, vary_like(leaves, leaves))


def result_type(
    operands: Sequence[ShapedArray],
    shape: Sequence[int],
    dtype: DTypeLike,
    spec: Sequence[MeshAxes] = (),
) -> ShapedArray:
    """The type of a result that varies as `operands` do, with leading axes sharded by `spec`."""
    model = next((x for x in operands if not x.sharding.mesh.empty), operands[0])
    padded = PartitionSpec(*spec, *[None] * (len(shape) - len(spec)))
    sharding = NamedSharding(model.sharding.mesh, padded)
    return model.update(shape=tuple(shape), dtype=dtype, weak_type=False, sharding=sharding)


def bind(eqn: JaxprEqn, operands: Sequence[Any], **changes: object) -> Sequence[Any]:
    """The results of one equation of a jaxpr, on other operands and with some parameters changed."""
    params = eqn.primitive.get_bind_params(eqn.params | changes)
    results = eqn.primitive.bind(*operands, **params)
    return results if eqn.primitive.multiple_results else [results]


def scan_sizes(eqn: JaxprEqn) -> tuple[int, int]:
    """How many operands of a `scan` all steps share, and how many they carry."""
    if "ft_in" in eqn.params:  # Later releases keep the operands' groups as a tree.
        shared, carried, _ = map(len, eqn.params["ft_in"].unpack())
        return shared, carried
    return eqn.params["num_consts"], eqn.params["num_carry"]


def zero_tangent(x: jax.Array) -> ad.Zero:
    return ad.Zero(jax.typeof(x).to_tangent_aval())


class Target(NamedTuple):
    """What a program is being lowered for."""

    platform: str  # One of `PLATFORMS`, or "other".
    exported: bool  # It may then run in a process that has no jsparse.
    partitioned: bool  # XLA splits it over devices, and gathers the operands of a C++ call on each.
    can_split: bool = False  # Whether `custom_partitioning` can tell it to do better.
    interpreted: bool = False  # XLA never sees it, and the C++ is called directly.


NO_PROGRAM = Target("cpu", exported=False, partitioned=False, interpreted=True)
# What each primitive from `define` lowers to.
IMPLEMENTATIONS: dict[Primitive, Callable[..., object]] = {}


def device_grid(x: jax.ShapeDtypeStruct) -> np.ndarray:
    """The numbers of the devices, by the part of `x` that they hold along each axis, and then by its copies."""
    tiling = x.sharding._to_xla_hlo_sharding(x.ndim)
    if tiling.is_replicated():
        return np.arange(x.sharding.num_devices).reshape(*[1] * x.ndim, -1)
    tiles = tiling.tile_assignment_dimensions()[: x.ndim]
    return np.reshape(tiling.tile_assignment_devices(), (*tiles, -1))


def _takes_rules(module: mlir.ModuleContext) -> bool:
    context: Any = module.axis_context
    has_devices = context.num_devices <= len(jax.devices("cpu"))
    return has_devices and option("jax_use_shardy_partitioner")


def _with_devices(module: mlir.ModuleContext) -> mlir.ModuleContext:
    """`custom_partitioning` describes shardings by devices, for which any will do.

    JAX supplies them only if it finds that primitive before lowering begins.
    """
    context: Any = module.axis_context
    devices = tuple(jax.devices("cpu")[: context.num_devices])
    return module.replace(axis_context=dataclasses.replace(context, device_assignment=devices))


def _check_if_debugging(name: str, results: Sequence[jax.Array]) -> None:
    for kind, test in [("nan", np.isnan), ("inf", np.isinf)]:
        if option(f"jax_debug_{kind}s") and any(test(to_numpy(x)).any() for x in results):
            raise FloatingPointError(f"invalid value ({kind}) encountered in {name}")


def define(
    name: str,
    abstract: Callable[..., Any],
    implementation: Callable[..., Any],
    *,
    multiple_results: bool = False,
) -> Primitive:
    """A primitive that lowers to `implementation(*arrays, target=..., **params)`."""
    primitive = Primitive(f"jsparse_{name}")
    primitive.multiple_results = multiple_results
    primitive.def_abstract_eval(abstract)
    IMPLEMENTATIONS[primitive] = implementation

    compiled = jax.jit(
        lambda params, *args: primitive.bind(*args, **dict(params)), static_argnums=0
    )

    @primitive.def_impl
    def _(*args: jax.Array, **params: Hashable) -> jax.Array | Sequence[jax.Array]:
        # To find a NaN's source, JAX would bind this primitive again, without end.
        with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
            results = compiled(tuple(params.items()), *args)
        _check_if_debugging(primitive.name, jax.tree.leaves(results))
        return results

    def lower(
        platform: str, ctx: mlir.LoweringRuleContext, *args: object, **params: Hashable
    ) -> Any:
        module = ctx.module_context
        partitioned = getattr(module.axis_context, "num_devices", 1) > 1
        exported = module.lowering_parameters.for_export
        can_split = partitioned and platform == "cpu" and not exported and _takes_rules(module)
        if can_split:
            ctx = ctx.replace(module_context=_with_devices(module))
        target = Target(platform, exported, partitioned, can_split)
        f = functools.partial(implementation, target=target, **params)
        # Kernels are written for one device, so they are traced without the mesh.
        types = cast(Sequence[ShapedArray], ctx.avals_in)
        plain = [ShapedArray(x.shape, x.dtype, x.weak_type) for x in types]
        # A device's part of a product is lowered on a thread of XLA's, which lacks the user's settings.
        is_wide = any(x.dtype.name in ("int64", "uint64", "float64", "complex128") for x in types)
        wide = jax.enable_x64(True) if is_wide else contextlib.nullcontext()
        with jax.sharding.use_abstract_mesh(_NO_MESH), wide:
            return mlir.lower_fun(f, multiple_results)(ctx.replace(avals_in=plain), *args)

    mlir.register_lowering(primitive, functools.partial(lower, "other"))
    for platform in PLATFORMS:
        mlir.register_lowering(primitive, functools.partial(lower, platform), platform=platform)
    return primitive
