"""Solvers and Jacobians beside SciPy's and JAX's, and the cost of sharding."""

import importlib.util
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.integrate
import scipy.sparse.linalg
from jax.experimental import sparse as jax_sparse

import jsparse as js
from benchmarks.inputs import poisson
from benchmarks.libraries.jitting import Call
from benchmarks.timing import (
    check,
    race,
    ratio,
    row,
    speed_up,
)
from jsparse._transforms.compression import colour_both_ways


def _conjugate_gradients():
    a, b, steps = poisson(100, 3), np.random.default_rng(0).standard_normal(10**6), []
    expected = scipy.sparse.linalg.cg(a, b, rtol=1e-3, callback=lambda _: steps.append(1))[0]
    options = {"maxiter": len(steps)}
    ours = Call(
        lambda A, b: js.linalg.solve(A, b, method="cg", rtol=1e-3, **options), js.asarray(a), b
    )
    theirs = Call(
        lambda A, b: jax.scipy.sparse.linalg.cg(lambda x: A @ x, b, tol=0, **options)[0],
        jax_sparse.BCOO.from_scipy_sparse(a),
        b,
    )
    check(ours(), expected, 1e-8), check(theirs(), expected, 1e-8)
    case = f"CG, 1M unknowns, {len(steps)} iterations"
    over_scipy = ratio(lambda: scipy.sparse.linalg.cg(a, b, rtol=0, **options), ours, pause=0.25)
    return [
        speed_up(case, "SciPy", over_scipy),
        speed_up(case, "`jax.scipy` on BCOO", ratio(theirs, ours)),
    ]


def _direct():
    a, b = poisson(317, 2), np.ones(317**2)
    A, scales = js.asarray(a), itertools.count(2.0)
    # Each call has a new matrix, so none can reuse the last one's factorisation.
    value = jax.jit(lambda A, scale: js.linalg.solve(A * scale, b).sum())
    both = jax.jit(js.value_and_grad(value))
    check(value(A, 1.0), scipy.sparse.linalg.spsolve(a, b).sum(), 1e-9)
    alone, with_gradient = (
        (lambda f=f: jax.block_until_ready(f(A, next(scales)))) for f in (value, both)
    )
    ours, theirs = (
        Call(lambda lu, b: lu.solve(b), js.linalg.factorize(A), b),
        scipy.sparse.linalg.splu(a.tocsc()),
    )
    check(ours(), theirs.solve(b), 1e-9)
    case = "`solve` by LU with no plan, 100,000 unknowns"
    factorized = "`solve` with the factors of `factorize`, 100,000 unknowns"
    return [
        speed_up(
            case, "SciPy's `spsolve`", ratio(lambda: scipy.sparse.linalg.spsolve(a, b), alone)
        ),
        row(case, "time with the gradient, over without", ratio(with_gradient, alone)),
        speed_up(factorized, "SuperLU's `solve`", ratio(lambda: theirs.solve(b), ours)),
    ]


def solving():
    with jax.enable_x64(True):
        return _conjugate_gradients() + _direct()


def jacobians():
    A = js.asarray(a := poisson(317, 2))
    colours = sum(colour_both_ways(a).counts)
    case = "`jacobian` of a 5-point stencil, 100,000 unknowns"
    yield row(case, "colours, each of which takes one tangent", colours, "")
    cost = ratio(lambda: colour_both_ways(a), lambda: poisson(317, 2))
    yield row(case, "time to colour, over building the matrix in SciPy", cost)
    call = Call(js.jacobian(lambda x: A @ jnp.sin(x), A), np.zeros(len(A), np.float32))
    check(call().values, A.values)
    yield row(case, "temporary memory, over inputs and outputs", call.bytes()[1] / call.bytes()[0])
    B = js.asarray(poisson(1002, 2))
    larger = Call(js.jacobian(lambda x: B @ jnp.sin(x), B), np.zeros(len(B), np.float32))
    case = "`jacobian` of a 5-point stencil, 1M unknowns"
    growth = larger.bytes()[1] / call.bytes()[1]
    yield row(case, "temporary memory, over that at 100,000", growth)


def dense_rows():
    def arrow(u):
        return jnp.exp(u[:-1] + u[-1]).sum()

    def bordered(u):
        return jnp.append(jnp.sin(u[:-1] * u[-1]), (u**2).sum())

    u = np.zeros(10**5, np.float32)
    for case, derivative in [
        ("`hessian` with a full row", js.hessian(arrow)),
        ("`jacobian` with a full row and a full column", js.jacobian(bordered)),
    ]:
        given, temporary = Call(derivative, u).bytes()
        yield row(
            f"{case}, 100,000 unknowns",
            "temporary memory, over inputs and outputs",
            temporary / given,
        )


@jax.enable_x64(True)
def stiff_equation():
    if not importlib.util.find_spec("diffrax"):
        return []
    from examples import reaction_diffusion as example

    start = example.colony(317)
    adjacent = poisson(len(start), 2)
    flow = (scipy.sparse.diags_array(adjacent.sum(1)) - adjacent) * example.DIFFUSION * start.size

    def peer():
        return scipy.integrate.solve_ivp(
            lambda t, u: flow @ u + example.RATE * u * (1 - u),
            (0, example.END),
            start.ravel(),
            "BDF",
            [example.END],
            rtol=example.RTOL,
            atol=example.ATOL,
            jac_sparsity=flow,
        ).y.mean()

    alone = Call(example.mass, start, example.RATE)
    both = Call(example.mass_and_gradient, start, example.RATE)
    case, name = "Diffrax's Kvaerno5 with `as_solver`, 100,000 unknowns", "SciPy's BDF"
    return [
        race(case, name, peer, alone, example.RTOL),
        race(
            f"{case}, with a gradient", f"{name} with none", peer, lambda: both()[0], example.RTOL
        ),
    ]


def sharding():
    A = js.random(jax.random.key(0), (10**5, 10**5), 10**6, format="csr")
    S = js.sharding.shard_rows(A, jax.make_mesh((1,), ("rows",), devices=jax.devices()[:1]), "rows")
    for name, x in [("x", np.ones(10**5, np.float32)), ("X", np.ones((10**5, 16), np.float32))]:
        sharded, plain = (Call(lambda A, x: A @ x, matrix, x) for matrix in (S, A))
        check(sharded(), plain())
        case = f"`ShardedCSR @ {name}` on one device, 1M entries"
        yield row(case, "time, over the plain product", ratio(sharded, plain))


PARTS = [solving, jacobians, dense_rows, stiff_equation, sharding]
