import warnings

import scipy.sparse as sp
import torch

from benchmarks.libraries import with_scipy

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
