import warnings

import scipy.sparse as sp
import torch

from benchmarks.libraries import programs, transformed, with_scipy

VERSION = torch.__version__
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
warnings.filterwarnings("ignore", "Sparse ")


def to_host(result):
    if isinstance(result, list | tuple):
        return [to_host(part) for part in result]
    result = result.detach().cpu()
    if result.layout == torch.strided:
        return result.numpy()
    result = result.to_sparse_coo()
    return sp.coo_array((result._values().numpy(), result._indices().numpy()), shape=result.shape)


def tensor(x):
    if not sp.issparse(x):
        return torch.tensor(x, device=DEVICE) if hasattr(x, "flags") else x
    return torch.sparse_csr_tensor(*map(tensor, (x.indptr, x.indices, x.data)), x.shape)


def finished(run):
    return run if DEVICE == "cpu" else lambda: (run(), torch.cuda.synchronize())[0]


def call(f, *args):
    return finished(with_scipy.call(f, *map(tensor, args)))


def repeated(f, *args):
    return finished(with_scipy.repeated(f, *map(tensor, args)))


def coo(a):
    return tensor(a).to_sparse_coo()


def value_and_gradient(a, x):
    y = a @ x
    return (y * y).sum() / 2, torch.sparse.sampled_addmm(a, y, x.T, beta=0), a.t() @ y


def in_order(a):
    """MKL leaves a product's rows unsorted, and SciPy's is the quickest sort at hand."""
    if DEVICE == "cpu":
        sp.csr_array(
            (a.values().numpy(), a.col_indices().numpy(), a.crow_indices().numpy()), shape=a.shape
        ).sort_indices()
    return a


def build(o):
    rows, columns, values = map(tensor, o.triplets)
    return call(
        lambda i, v: torch.sparse_coo_tensor(i, v, o.a.shape).coalesce(),
        torch.stack([rows, columns]).long(),
        values,
    )


OPS = {
    "A @ x": lambda o: repeated(torch.mv, o.a, o.dense(o.n)),
    "A @ X, 16": lambda o: call(torch.mm, o.a, o.dense(o.n, 16)),
    "A @ X, 64": lambda o: call(torch.mm, o.a, o.dense(o.n, 64)),
    "A.T @ X, 64": lambda o: call(torch.mm, tensor(o.a).t(), o.dense(o.m, 64)),
    "COO A @ X, 64": lambda o: call(torch.mm, coo(o.a), o.dense(o.n, 64)),
    "COO A.T @ X, 64": lambda o: call(torch.mm, coo(o.a).t(), o.dense(o.m, 64)),
    "sampled, 64": lambda o: call(
        lambda a, u, v: torch.sparse.sampled_addmm(a, u, v.T, beta=0),
        o.a,
        o.dense(o.m, 64),
        o.dense(o.n, 64),
    ),
    "value and gradient": lambda o: call(value_and_gradient, o.a, o.dense(o.n, 64)),
    "build": build,
    "add": lambda o: call(torch.add, o.a, o.other),
    "add, same pattern": lambda o: call(torch.add, o.a, o.a),
    "CSR to CSC": lambda o: call(torch.Tensor.to_sparse_csc, o.a),
    "concatenate, axis 0": lambda o: call(lambda *pair: torch.cat(pair), coo(o.a), coo(o.other)),
    "dense to sparse": lambda o: call(torch.Tensor.to_sparse_csr, o.corner),
    "sparse @ sparse": lambda o: call(lambda a, b: in_order(a @ b), o.a, o.factor),
}


def halves(a, axis):
    cut = a.shape[axis] // 2
    return [a.narrow_copy(axis, 0, cut), a.narrow_copy(axis, cut, a.shape[axis] - cut)]


def tril(a):
    """`torch.tril` takes no sparse tensors, so this masks the entries."""
    indices = a.indices()
    kept = indices[0] >= indices[1]
    return torch.sparse_coo_tensor(indices[:, kept], a.values()[kept], a.shape, is_coalesced=True)


FUNCTIONS = {
    "add": torch.add,
    "multiply": torch.mul,
    "concatenate, axis 0": lambda *pair: torch.cat(pair),
    "concatenate, axis 1": lambda *pair: torch.cat(pair, 1),
    "split, axis 0": lambda a: halves(a, 0),
    "split, axis 1": lambda a: halves(a, 1),
    "transpose": torch.t,
    "tril": tril,
    "A @ x": torch.mv,
}


def tidy(result):
    return with_scipy.each_part(lambda a: a.coalesce() if a.is_sparse else a, result)


def values(result):
    return with_scipy.each_part(
        lambda a: a if a.layout == torch.strided else a.values(), tidy(result)
    )


def in_coo(op, o):
    # Rows put under sorted rows are sorted, though PyTorch does not mark them so.
    finish = (lambda a: a) if op == "concatenate, axis 0" else tidy
    return call(lambda *args: finish(FUNCTIONS[op](*args)), *map(coo, o.of(op)[0]))


def gradient(op, o):
    def f(*args):
        value = (values(FUNCTIONS[op](*args)) ** 2).sum()
        gradients = zip(torch.autograd.grad(value, args), args, strict=True)
        return value, [g.sparse_mask(a.detach()) for g, a in gradients]

    def of_product(a, x):
        # Autograd would make a dense gradient.
        y = torch.mv(a, x)
        return y @ y, [torch.sparse.sampled_addmm(a, 2 * y[:, None], x[None], beta=0)]

    matrices, dense = o.of(op)
    if dense:
        return call(of_product, *matrices, *dense)
    return call(f, *(coo(a).requires_grad_() for a in matrices))


def vmap(op, o):
    """`torch.vmap` takes no sparse tensors, so this is a loop, in CSR where that has the op."""
    convert = coo if op.startswith(("concatenate", "split", "tril")) else tensor
    f = torch.Tensor.to_sparse_csc if op == "transpose" else FUNCTIONS[op]
    read = torch.Tensor._values if op == "concatenate, axis 0" else values
    (a, *others), dense = o.of(op)
    each = [convert(with_scipy.holding(a, v)) for v in o.value_sets]
    return call(lambda *rest: [read(f(a, *rest)) for a in each], *map(convert, others), *dense)


# Autograd cannot go back through a sparse `cat` or `narrow_copy`.
TRANSFORMS = transformed(
    in_coo,
    gradient,
    vmap,
    without=[f"{op}, axis {axis}, gradient" for op in ("concatenate", "split") for axis in (0, 1)],
) | {"COO A @ x": lambda o: repeated(torch.mv, coo(o.a), o.dense(o.n))}


def network_step(o):
    x, weights = o.network()
    weights = [tensor(w).requires_grad_() for w in weights]
    return call(
        lambda *args: torch.autograd.grad(programs.network_loss(weights, *args), weights), o.a, x
    )


PROGRAMS = {
    "GCN step": network_step,
    "convolution": lambda o: call(programs.convolution, *o.voxels_as_matrix()),
    "CG": lambda o: call(programs.conjugate_gradients, *o.iterative_system()),
    # This needs a build with cuDSS, and says so if it lacks that.
    "Cholesky": lambda o: call(torch.sparse.spsolve, *o.direct_system()),
}
