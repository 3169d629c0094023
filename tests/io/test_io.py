"""Files, and arrays of other libraries."""

import gzip
import io
import pathlib
import pickle
import tracemalloc
import zipfile

import jax
import jax.experimental.sparse as jsp
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import jsparse as js
from tests.helpers import LAYOUTS, assert_same, each_format, failed, make, random_dense

FIXTURES = pathlib.Path(__file__).parents[1] / "fixtures"
BANNER = "%%MatrixMarket matrix coordinate real general\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="given.mtx", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return js.io.read(tmp_path / name, **options)

    return read


def test_valid_files_read_as_in_scipy(data, x64):
    paths = [*data.glob("mtx-format/*.mtx"), *data.glob("matrices/*.gz")]
    assert len(paths) == 35
    for path in paths:
        x, expected = js.io.read(path), sp.csr_array(scipy.io.mmread(path))
        assert (x.format, x.dtype, x.shape, x.nnz) == (
            "csr",
            expected.dtype,
            expected.shape,
            expected.nnz,
        )
        assert (js.io.to_scipy(x) != expected).nnz == 0


def test_invalid_files_name_the_cause(data):
    causes = {
        "bad_banner": "banner",
        "bad_object": "object",
        "bad_format": "format",
        "bad_field": "field",
        "bad_symmetry": "symmetry",
        "bad_value": "line 3",
        "dimensions": "should be the size",
        "indices": r"line \d+.*outside",
        "too_long": "too long",
        "header_1": "no size line",
        "header_2": "banner",
        "line_1": "line 5",
        "lines": "truncated",
    }
    paths = list(data.glob("mtx-format/invalid/*"))
    assert len(paths) == 16
    for path in paths:
        cause = next(cause for key, cause in causes.items() if key in path.name)
        with pytest.raises(ValueError, match=f"{path.name}: .*{cause}"):
            js.io.read(path)


@pytest.mark.parametrize(
    "content",
    [
        BANNER + "1 2 1\n1 2 +2.5\n",
        "\ufeff" + BANNER.lower() + "1 2 1\n1 2 2.5",
        (BANNER + "% café\n\n1 2 1\n\n1\t2\t25e-1 % note\n")
        .replace("\n", "\r\n")
        .encode("latin-1"),
        (BANNER + "1 2 1\n1 2 2.5\n").replace("\n", "\r"),
    ],
)
def test_files_as_people_save_them(content, read):
    assert_same(read(content), np.float32([[0, 2.5]]))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.mtx", BANNER + "1 1 2\n1 1 1\n% c\n1 1 2.5D-1\n", "line 5, '1 1 2.5D-1'"),
        ("a.mtx", BANNER + "1 1 1\n1 1 2,5\n", "line 3"),
        ("a.mtx", BANNER + "1 1 1\n1 1 2 5\n", "line 3"),
        ("a.mtx", BANNER.replace("real", "integer") + "1 1 1\n1 1 2.5\n", "line 3.*whole number"),
        (
            "a.mtx",
            BANNER.replace("real", "integer") + f"1 1 1\n1 1 {2**53 + 1}\n",
            "jax_enable_x64",
        ),
        ("a.mtx", BANNER + "1 1 1\n1 1 1e300\n", "jax_enable_x64"),
        ("a.mtx", BANNER + f"9 9 {10**11}\n1 1 1\n", "truncated"),
        ("a.mtx", BANNER.replace("coordinate", "array") + f"{10**9} {10**9}\n1\n", "truncated"),
        ("a.mtx", BANNER + f"{10**9} 9 1\n1 1 1\n", 'format="coo"'),
        (
            "a.mtx",
            BANNER.replace("general", "symmetric") + "2 2 2\n1 2 1\n2 1 1\n",
            "line 3.*one triangle",
        ),
        ("a.mtx", BANNER.replace("general", "skew-symmetric") + "2 2 1\n1 1 1\n", "diagonal"),
        ("a.mtx", (BANNER + "1 1 0\n").encode("utf-16"), "UTF-8"),
        # The bytes become the test's name, which must not vary with the clock.
        (
            "a.mtx.gz",
            gzip.compress(f"{BANNER}1 1 1\n1 1 1\n".encode(), mtime=0)[:-9],
            "ended before",
        ),
        ("a.mtx.gz", BANNER, "Not a gzipped file"),
        ("a.tns", "1 1 1.0\n0 1 2.0\n", "line 2.*count from 1"),
        ("a.tns", "# c\n1 1 1.0\n1 2.0\n", "line 3"),
        ("a.tns", "", "no entries"),
        ("a.tns", "# jsparse shape=2 entries=2\n1 1\n", "truncated"),
        ("a.npz", "text", "not a zip"),
        ("a.doc", "", "must end in"),
    ],
)
def test_bad_files(name, content, cause, read):
    with pytest.raises(ValueError, match=f"(?s){name}.*{cause}"):
        read(content, name)


@pytest.mark.parametrize("symmetry", ["general", "symmetric"])
def test_a_pattern_with_values_reads_as_in_scipy(symmetry, read):
    content = f"%%MatrixMarket matrix coordinate pattern {symmetry}\n2 2 3\n1 1 2.5\n2 1 0\n2 2\n"
    assert_same(read(content), np.float32(scipy.io.mmread(io.StringIO(content)).toarray()))
    with pytest.raises(ValueError, match="line 5"):
        read(content.replace("2 2\n", "2\n"))


def test_read_options(read):
    content = BANNER + f"{10**9} 9 1\n7 1 300\n"
    x = read(content, format="coo", dtype=np.int16, capacity=4)
    assert (x.shape, x.dtype, x.capacity, x[6, 0]) == ((10**9, 9), np.int16, 4, 300)
    with pytest.raises(ValueError, match=r"300\.0 does not fit int8"):
        read(content, format="coo", dtype=np.int8)
    with pytest.raises(js.CapacityError):
        read(content, format="csc", capacity=0)


@pytest.mark.parametrize("suffix", [".mtx", ".tns.gz", ".npz"])
@pytest.mark.parametrize(
    "dtype",
    ["float64", "float32", "bfloat16", "complex64", "complex128", "int64", "uint64", "bool"],
)
def test_every_bit_survives(suffix, dtype, tmp_path, x64):
    dtype = jnp.dtype(dtype)
    values = (
        np.random.default_rng(0)
        .integers(0, 2 if dtype == np.bool_ else 256, 2000 * dtype.itemsize, np.uint8)
        .view(dtype)
    )
    if jnp.issubdtype(dtype, jnp.inexact):
        with np.errstate(invalid="ignore"):
            values[np.isnan(values)] = np.inf
        values[:3] = [-0.0, jnp.finfo(dtype).smallest_subnormal, np.nan]
    x = js.COO(np.stack([np.arange(2000)] * 2, 1), values, (2001, 2002))
    js.io.write(tmp_path / f"x{suffix}", x)
    back = js.io.read(tmp_path / f"x{suffix}")
    assert (back.shape, back.dtype) == (x.shape, dtype)
    assert np.asarray(back.values).tobytes() == values.tobytes()


@pytest.mark.parametrize("layout", [*LAYOUTS, "batched coo", "empty"])
def test_any_array_round_trips(layout, tmp_path):
    x = {"batched coo": lambda: make("batched")[0].tocoo(), "empty": lambda: js.zeros((0, 3))}.get(
        layout, lambda: make(layout)[0]
    )()
    for name in ("x.tns", "x.npz"):
        js.io.write(tmp_path / name, x)
        assert_same(back := js.io.read(tmp_path / name), x)
    assert jax.tree.structure(back) == jax.tree.structure(x)
    assert (back.capacity, back.batch_shape, back.sparse_ndim) == (
        x.capacity,
        x.batch_shape,
        x.sparse_ndim,
    )
    assert_same(x, js.io.to_scipy(x))
    assert_same(js.io.to_bcoo(x).todense(), x)


@each_format
def test_scipy_opens_our_files(format, tmp_path):
    x, dense = make(format)
    js.io.write(tmp_path / "x.npz", x)
    js.io.write(tmp_path / "x.mtx", x)
    assert_same([x, x], [sp.load_npz(tmp_path / "x.npz"), scipy.io.mmread(tmp_path / "x.mtx")])
    js.io.write(tmp_path / "x.npz", js.asarray(dense, dtype=jnp.bfloat16))
    with pytest.raises(ValueError, match="Unknown format"):
        sp.load_npz(tmp_path / "x.npz")


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia", "lil"])
def test_from_scipy(format, tmp_path):
    dense = random_dense((4, 6))
    for source in (sp.coo_array(dense).asformat(format), sp.coo_matrix(dense).asformat(format)):
        assert js.asarray(source).format == (format if format in ("csr", "csc") else "coo")
        assert_same(js.asarray(source), dense)
    if format != "lil":
        sp.save_npz(tmp_path / "x.npz", source)
        assert_same(js.io.read(tmp_path / "x.npz"), dense)


def test_files_of_format_version_1():
    expected = np.arange(24).reshape(2, 2, 3, 2) % 5 * (np.arange(12).reshape(2, 2, 3, 1) % 3 == 0)
    for x in (
        js.io.read(FIXTURES / "version1.npz"),
        pickle.loads((FIXTURES / "version1.pickle").read_bytes()),
    ):
        assert (x.format, x.batch_shape, x.capacity) == ("csr", (2,), 5)
        assert_same(x, expected.astype(jnp.bfloat16))


def altered(member, content):
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(FIXTURES / "version1.npz") as source,
        zipfile.ZipFile(buffer, "w") as target,
    ):
        for name in source.namelist():
            with target.open(name, "w") as file:
                if name != f"{member}.npy":
                    file.write(source.read(name))
                elif isinstance(content, dict):
                    np.lib.format.write_array_header_1_0(file, content)
                else:
                    np.save(file, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("member", "content", "cause"),
    [
        ("jsparse_version", 2, "version 2"),
        ("data", {"descr": "<u2", "fortran_order": False, "shape": (10**12,)}, "header claims"),
        ("data", np.array([None]), "pickled"),
        ("indices", np.full((2, 2), 7), "out of range"),
        ("indptr", [[0, 2, 1]] * 2, "decrease"),
        ("padding", np.zeros((2, 10**12, 0)), "padding"),
        ("dtype", b"zeros", "not a dtype"),
    ],
)
def test_lying_archives(member, content, cause, read):
    with pytest.raises(ValueError, match=f"x.npz.*{cause}"):
        read(altered(member, content), "x.npz")


def test_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "x.mtx"
    path.write_text("old")

    def full_disk(_):
        raise OSError("no space")

    with pytest.raises(js.CapacityError):
        js.io.write(path, failed(js.eye(2)))
    with pytest.raises(ValueError, match="holds a matrix"):
        js.io.write(path, js.zeros(3))
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        js.io.write(path, js.eye(2))
    assert [p.read_text() for p in tmp_path.iterdir()] == ["old"]


@pytest.mark.slow
def test_from_jax_sparse():
    dense = random_dense((3, 4, 5))
    for source in (
        jsp.BCOO.fromdense(dense, nse=70),
        jsp.BCOO.fromdense(dense, n_batch=1),
        jsp.BCOO.fromdense(dense, n_batch=1, n_dense=1),
        jsp.BCSR.fromdense(dense, n_batch=1, nse=25),
    ):
        assert_same([js.asarray(source), jax.jit(js.asarray)(source)], [dense, dense])
    assert js.asarray(source).format == "csr"


def test_from_pydata():
    sparse, dense = pytest.importorskip("sparse"), random_dense((4, 5))
    coo = sparse.COO.from_numpy(dense)
    made = [
        js.asarray(x)
        for x in (
            coo,
            sparse.GCXS(coo, compressed_axes=(0,)),
            sparse.GCXS(coo, compressed_axes=(1,)),
        )
    ]
    assert [x.format for x in made] == ["coo", "csr", "csc"]
    assert_same(made, [dense] * 3)
    with pytest.raises(ValueError, match="fill_value"):
        js.asarray(sparse.COO.from_numpy(dense, fill_value=1))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_from_torch():
    torch, dense = pytest.importorskip("torch"), random_dense((4, 6))
    t = torch.tensor(dense, requires_grad=True)
    made = [
        js.asarray(x)
        for x in (
            t,
            t.to_sparse(),
            t.to_sparse(1),
            t.to_sparse_csr(),
            t.to_sparse_csc(),
            t.to_sparse_bsr((2, 2)),
        )
    ]
    assert [x.format for x in made] == ["coo", "coo", "coo", "csr", "csc", "coo"]
    assert_same(made, [dense] * 6)
    assert_same(js.asarray(t.bfloat16().to_sparse()), dense.astype(jnp.bfloat16))


def by_hand(text, comment):
    """The cells of a file as `write` lays it out, parsed as plainly as can be."""
    lines = [
        line.partition(comment)[0].split()
        for line in text.decode(errors="replace").replace("\r", "\n").split("\n")
    ]
    cells = {}
    for *index, value in [line for line in lines if line][comment == "%" :]:
        key = tuple(int(i) - 1 for i in index)
        cells[key] = cells.get(key, 0) + float(value)
    return cells


@pytest.fixture
def traced_memory():
    tracemalloc.start()
    yield
    tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["x.mtx", "x.tns", "x.mtx.gz", "x.npz"])
def test_mutated_files_are_read_rightly_or_refused(name, tmp_path, traced_memory):
    (x, dense), path, rng = make("coo"), tmp_path / name, np.random.default_rng(0)
    js.io.write(path, x)
    original, alphabet, accepted = path.read_bytes(), b"0123456789 \n-+.e%#,\0\xff", 0
    js.io.read(path, format="coo", capacity=32)
    for _ in range(400):
        start = rng.integers(len(original))
        junk = bytes(rng.choice(list(alphabet), rng.integers(3)).tolist())
        content = (
            original[:start]
            + junk
            + original[start + rng.choice([0, 1, len(junk), len(junk), 9999]) :]
        )
        path.write_bytes(content)
        try:
            y = js.io.read(path, format="coo", capacity=32)
        except ValueError as error:
            assert name in str(error)
            continue
        accepted += 1
        if name.endswith((".gz", ".npz")):
            assert_same(y, dense)
        else:
            cells = by_hand(content, "%" if name == "x.mtx" else "#")
            assert np.asarray(y.indices)[: int(y.nnz)].tolist() == list(map(list, sorted(cells)))
            assert_same(np.asarray(y.values)[: int(y.nnz)], [cells[key] for key in sorted(cells)])
    assert 0 < accepted < 400 and tracemalloc.get_traced_memory()[1] < 100e6
