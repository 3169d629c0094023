"""Files of other tools, compression, and open files."""

import bz2
import gzip
import io
import lzma
import pathlib
import struct
import sys
import tempfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import jsparse as js
from tests.helpers import assert_equal

DENSE = np.float32([[0, 1.5, 0, 0], [-2, 0, 0, 3], [0, 0, 4, 0]])
GRAPH = np.float32([[0, 1.5, 0], [0, 0, -2], [3, 0, 0]])
EDGES = "0,1,1.5\n1,2,-2\n2,0,3\n"
SAMPLES = "1 2:1.5\n-1 qid:3 1:-2 4:3 # note\n0 3:4\n"
MATLAB_FILES = pathlib.Path(scipy.io.matlab.__file__).parent / "tests/data"


def assert_holds(x, expected):
    assert_equal(js.io.to_scipy(x).toarray(), expected, strict=True)


@pytest.fixture
def read(tmp_path):
    def read(name, content, /, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return js.io.read(tmp_path / name, **options)

    return read


@pytest.fixture
def h5py():
    return pytest.importorskip("h5py")


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
@pytest.mark.parametrize("kind", ["mm", "npz"])
def test_compression(kind, suffix, library, tmp_path, read):
    path = tmp_path / f"a.{kind}.{suffix}"
    js.io.write(path, js.asarray(DENSE))
    content = path.read_bytes()
    assert_holds(read("plain", library.decompress(content), kind=kind), DENSE)
    assert_holds(read("packed", content, kind=f"{kind}.{suffix}"), DENSE)
    for opener in (open, library.open):
        with opener(path, "rb") as file:
            assert_holds(js.io.read(file, kind=kind), DENSE)
    for damaged in (content[:-9], content[::-1]):
        with pytest.raises(ValueError, match=path.name):
            read(path.name, damaged)


@pytest.mark.parametrize(("new", "prefix"), [(io.BytesIO, b"skipped"), (io.StringIO, "skipped")])
def test_open_files_keep_their_position_and_stay_open(new, prefix):
    file = new()
    file.write(prefix)
    js.io.write(file, js.asarray(DENSE), kind="tns")
    file.seek(len(prefix))
    assert_holds(js.io.read(file, kind="tns"), DENSE)
    assert not file.closed


def test_temporary_text_file():
    with tempfile.NamedTemporaryFile("w+", suffix=".mtx") as file:
        js.io.write(file, js.asarray(DENSE))
        file.seek(0)
        assert_holds(js.io.read(file), DENSE)


def test_misused_arguments(tmp_path, read):
    with pytest.raises(ValueError, match=r"<StringIO>.*kind="):
        js.io.read(io.StringIO(EDGES))
    with pytest.raises(ValueError, match=r"kind='xls'.*unknown"):
        read("a.csv", EDGES, kind="xls")
    with pytest.raises(ValueError, match=r"directed= does not apply to .*a\.mtx"):
        read("a.mtx", "", directed=False)
    with pytest.raises(ValueError, match="only read"):
        js.io.write(tmp_path / "a.mat", js.asarray(DENSE))
    with pytest.raises(ValueError, match="open for text"):
        js.io.write(io.StringIO(), js.asarray(DENSE), kind="npz")
    with pytest.raises(FileNotFoundError):
        js.io.read(tmp_path / "absent.rb")


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (EDGES, {}),
        ("# Nodes: 3\n# FromNodeId\tToNodeId\n" + EDGES.replace(",", "\t"), {}),
        ("% asym\n 0  1 1.5 # first\n\n1\t2 -2\n2.0 0e0 3", {}),
        ('\ufeff"From";"To";"Cost";\r\n"0";1;1.5;\r\n;;;\r\n1;2;-2;\r\n2;0;3;\r\n', {}),
        ("1|2|1.5\n2|3|-2\n3|1|3\n", {"first_index": 1}),
        ("sep=,\nWeight,Target,Type,Source\n1.5,1,a,0\n-2,2,b,1\n3,0,c,2\n", {}),
        ("3 3 3\n" + EDGES, {"header": True}),
        ("0\t1 1.5\n1 2\t-2\n\t2\t\t0 \t3\t\n", {}),
        ("from\tto weight\n0\t1\t1.5\n1 2\t-2\n2 0 3\n", {}),
        ("0 9:30 1 1.5\n1 9:31 2 -2\n2 9:32 0 3\n", {"columns": (0, 2, 3)}),
        ("0 1\t1.5 99\n1 2\t-2 99\n2 0\t3 99\n", {"columns": (0, 1, 2)}),
        ("0\t1\t\t1.5\n1\t2\t7 8\t-2\n2\t0\ta b\t3\n", {"columns": (0, 1, 3)}),
        (',w,b,a,note\n0,1.5,1,0,"x, y"\n1,-2,2,1,\n2,3,0,2,é\n', {"columns": ("a", "b", 1)}),
    ],
)
def test_edge_lists(content, options, read):
    assert_holds(read("a.csv", content, **options), GRAPH)


@pytest.mark.parametrize("delimiter", [" ", "\t", ",", ", "])
def test_edge_lists_of_networkx(delimiter, tmp_path):
    nx, path = pytest.importorskip("networkx"), tmp_path / "a.edgelist"
    graph = nx.MultiDiGraph()
    graph.add_edge(0, 1, weight=0.5)
    graph.add_edge(0, 1)
    graph.add_edge(1, 2, é="a, 'weight': 9} #f00", weight=np.float64(-2), more={"weight": 9})
    graph.add_edge(2, 0, weight=np.int64(3))
    nx.write_edgelist(graph, path, delimiter=delimiter)
    assert_holds(js.io.read(path), nx.to_numpy_array(graph, dtype=np.float32))
    assert_holds(js.io.read(path, columns=(0, 1)), nx.to_numpy_array(graph, dtype="f", weight=None))
    graph = nx.from_numpy_array(GRAPH, create_using=nx.DiGraph, edge_attr="cost")
    nx.write_edgelist(graph, path, delimiter=delimiter)
    assert_holds(js.io.read(path, columns=(0, 1, "cost")), GRAPH)


@pytest.mark.parametrize("kind", ["mtx", "tns"])
@pytest.mark.parametrize("name", ["a.{}.txt", "a.txt", "a.csv.gz"])
def test_a_misnamed_file_is_known_by_its_start(kind, name, tmp_path):
    path = tmp_path / name.format(kind)
    js.io.write(path, js.asarray(DENSE), kind=kind)
    assert_holds(js.io.read(path), DENSE)


def test_other_misnamed_files(read):
    from_one = "1 2 1.5\n2 3 -2\n3 1 3\n"
    market = "\ufeff%%matrixmarket matrix coordinate real general\r\n3 3 3\r\n" + from_one
    octave = "# Created by Octave\n# name: A\n# type: sparse matrix\n# nnz: 3\n" + from_one
    assert_holds(read("a.edges", market), GRAPH)
    assert_holds(read("a.tns.txt", from_one), GRAPH)
    assert_holds(read("a.mtx.txt", from_one, first_index=1), GRAPH)
    assert_holds(read("a.txt", octave, first_index=1), GRAPH)
    assert_holds(read("a.txt", boeing("pua")), np.float32(LOWER != 0))
    with_size_line = GRAPH + np.diag(np.float32([0, 0, 3]))
    assert_holds(read("a.mtx.txt", market, kind="edges", first_index=1), with_size_line)
    for name, content, options, cause in [
        ("a.mtx.txt", "3 3 3\n" + from_one, {}, "banner"),
        ("a.txt", "% note\n" + market[1:], {}, "first line should be a banner"),
        ("a.txt", market, {"first_index": 1}, "does not apply.*'mtx'.*kind="),
        ("a.txt", octave, {}, "Octave.*first_index=1"),
    ]:
        with pytest.raises(ValueError, match=cause):
            read(name, content, **options)


def test_edge_list_options(read):
    assert_holds(read("a.txt", EDGES, columns=(1, 0)), np.float32(GRAPH.T != 0))
    assert_holds(read("a.txt", EDGES, shape=(3, 4)), np.pad(GRAPH, [(0, 0), (0, 1)]))
    both_ways = GRAPH + GRAPH.T + np.diag(np.float32([7, 0, 0]))
    assert_holds(read("a.txt", EDGES + "0,0,7", directed=False), both_ways)
    assert_holds(read("a.csv", ",to,from\n0,1,0\n1,2,1\n2,0,2"), np.float32(GRAPH != 0))
    assert read("a.txt", "from,to\n", shape=(3, 3)).nnz == 0


def test_integer_weights_are_exact(read, x64):
    assert read("a.txt", f"0 0 {2**53 + 1}", dtype=np.int64).values.tolist() == [2**53 + 1]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("0 1\n1 2 5\n", {}, "line 2.*2 columns"),
        ("0,1,\n1,2,5\n", {}, "line 2.*empty in the first"),
        ("0;1;1,5\n", {}, "line 1.*number like"),
        ("0,1\n#N/A,2\n", {}, "line 2"),
        ("# c\n0,1\n1.5,2\n", {}, "line 3.*whole number"),
        ("0,1,1e999\n", {}, "line 1.*float64"),
        ("ann,bob\nbob,eve\n", {}, "line 2.*node numbers"),
        (",a,b\n0,1,2\n", {}, "columns="),
        ("target,other\n0,1\n", {}, "columns="),
        ("from,to,time\n0,1,9\n", {}, "columns="),
        ("from to\n1 0 1\n", {}, "more cells than the header"),
        ("from,to,weight\n0,1,\n", {}, "line 2.*weight"),
        ("Report,,\nfrom,to\n0,1\n", {}, "line 2.*title"),
        ("0 1 1 1700000000\n", {}, "4 columns"),
        (EDGES, {"columns": (0, 3)}, "two or three of its 3"),
        (EDGES, {"columns": ("a", "b")}, "named 'a'"),
        (EDGES, {"first_index": 1}, "line 1.*below"),
        (EDGES, {"shape": (2, 2)}, "line 2.*outside"),
        ("2 0\n1 0\n0 1\n", {"directed": False}, "line 3.*twice"),
        ("0 1000000000\n", {}, 'format="coo"'),
        ("a,b\n", {}, "no edges"),
        ("0 1 {}\n" * 2 + "1 2 {'weight': np.exp(2)}\n", {}, "line 3.*no real number"),
        ("0 1 {'weight': '2'}\n", {}, "line 1.*no real number"),
        ("0 1 {'weight': 1e999}\n", {}, "line 1.*float64"),
        ("0 1 {'weight': 0.\n", {}, "line 1.*no dictionary"),
        ("0 1 {'weight': 2}\n", {"columns": (0, 1, "cost")}, "no attribute 'cost'"),
        (EDGES.encode("utf-16"), {}, "UTF-8"),
    ],
)
def test_bad_edge_lists(content, options, cause, read):
    with pytest.raises(ValueError, match=f"a.csv: .*{cause}"):
        read("a.csv", content, **options)


def boeing(type, values="", format="", rows="232", size=3, right_sides=""):
    """By default, with entries at (1, 0), (2, 0) and (1, 1), in fields that touch."""
    return (
        f"Title\n 3 1 1 1 {right_sides}\n{type} {size} 3 3 0\n(4I1) (3I1) {format}\n"
        + "F 1 0\n" * bool(right_sides)
        + f"1344\n{rows}\n{values}\n"
    )


LOWER = np.float32([[0, 0, 0], [1, 3, 0], [-2, 0, 0]])
SYMMETRIC = LOWER + np.tril(LOWER, -1).T
COMPLEX = np.complex64([[0, 1 - 1j, -2], [1 + 1j, 3, 0], [-2, 0, 0]])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (boeing("RUA", "0.1D+01-.2D+01\n0.3E 01", "(2D7.1)"), LOWER),
        (boeing("rsa", "10.0 -2.0E0 3.0+000", "(1P,3E8.1)"), SYMMETRIC),
        (boeing("RUA", "1. -2. 3.\n9. 9. 9.", "(3F4.0) (3F4.0)", right_sides="1"), LOWER),
        (boeing("RUA", " 1.000E+00-2.000E+00\n 3.000E+00", "(2(1PE10.3))"), LOWER),
        (boeing("RUA", " 0.100E 01 -.200E 01\n 0.300E 01", "(2(1X,E9.3))"), LOWER),
        (boeing("RUA", " 1.000+00-20.00-01\n    0.3+1", "(2E9.3)"), LOWER),
        (boeing("RUA", "10.0-20.30.0", "(3(1P,F4.1))"), LOWER),
        (boeing("RUA", "1.0\n-2.\n3.0", "(1(0P1(F3.1)))"), LOWER),
        # A later line starts again from the last group, here without the margin.
        (boeing("cha", "  1.001.00-2.00.00\n3.000.00", "(2X,4(F4.1))"), COMPLEX),
        (boeing("psa"), np.float32(SYMMETRIC != 0)),
        (boeing("ira", " 1-2 3", "(3I2)", size=4), np.int32(np.pad(LOWER, [(0, 1), (0, 0)]))),
        (boeing("rza", "1. -2. 0.", "(3F4.0)"), np.tril(LOWER, -1) - np.tril(LOWER, -1).T),
        (boeing("cha", "1. 1. -2. 0.\n3. 0.", "(4F4.0)"), COMPLEX),
    ],
    ids=lambda value: value.split("\n")[2][:3] if isinstance(value, str) else "",
)
def test_boeing(content, expected, read):
    assert_holds(read("a.rb", content), expected)


def test_boeing_from_scipy(tmp_path, x64):
    matrix = sp.random_array((30, 20), density=0.2, format="csc", rng=0)
    matrix.data -= 0.5
    scipy.io.hb_write(tmp_path / "a.rua", matrix)
    assert_holds(js.io.read(tmp_path / "a.rua"), matrix.toarray())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (boeing("rse"), "line 3.*Elemental"),
        (boeing("rua"), "line 4.*3 Fortran formats"),
        (boeing("psa", size=4), "square"),
        (boeing("rua", "", "(2(T5,E9.3))"), "line 4.*'T5'"),
        (boeing("rua", "", "(F4.1,1P2F4.1)"), "line 4.*scale"),
        (boeing("rua", "", "(99999(99999(E9.3)))"), "line 4.*more than"),
        (boeing("pua", rows="242"), "index 4 is outside"),
        (boeing("pua").replace("1344", "1434"), "pointers should rise"),
        (boeing("psa", rows="231"), "one triangle"),
        (boeing("pua", "1"), "too long"),
        (boeing("rua", "1. 2.", "(2F4.0)"), "truncated.*3 values"),
        (boeing("rua", "1.25 2.25\n3.2", "(2F5.2)")[:-1], "line 8.*cut short"),
        (boeing("rua", "1.25 2.25\n  325", "(2F5.2)"), "line 8.*decimal point"),
        (boeing("rua", "1. 2. 1.E999", "(3E8.1)"), "float64"),
        ("Title\n", "truncated"),
    ],
)
def test_bad_boeing(content, cause, read):
    with pytest.raises(ValueError, match=f"a.rb: .*{cause}"):
        read("a.rb", content)


def test_matlab(tmp_path, read):
    path, matrix = tmp_path / "a.mat", sp.csc_array(DENSE.astype(float))
    problem = {"title": "t", "Zeros": 2 * matrix, "A": matrix, "aux": {"b": -DENSE}}
    scipy.io.savemat(path, {"Problem": problem}, do_compression=True)
    assert_holds(js.io.read(path), DENSE)
    assert_holds(js.io.read(path, name="Problem.aux.b"), -DENSE)
    with pytest.raises(ValueError, match=r"cut\.mat: it is damaged"):
        read("cut.mat", path.read_bytes()[:-20])
    scipy.io.savemat(path, {"K": matrix, "M": 2 * matrix}, format="4")
    assert_holds(js.io.read(path, name="M"), 2 * DENSE)
    with pytest.raises(ValueError, match=r"a\.mat: .*name=.*'K', 'M'"):
        js.io.read(path)
    matrix.indices[-1] = 99
    scipy.io.savemat(path, {"K": matrix})
    with pytest.raises(ValueError, match="index 99 is outside"):
        js.io.read(path)


def saved(**variables):
    file = io.BytesIO()
    scipy.io.savemat(file, variables)
    return file.getvalue()


def as_class(content, old, new):
    """A MATLAB file whose arrays of class number `old` have the class `new`, and the same bytes."""
    flags = struct.pack("2I", 6, 8)
    assert flags + bytes([old]) in content
    return content.replace(flags + bytes([old]), flags + bytes([new]))


def test_matlab_arrays_have_the_dtype_of_their_class(read, x64):
    double, single, int32 = 6, 7, 12
    whole = np.int32([[100000, 0], [0, 2]])
    for packed, expected in [
        (as_class(saved(A=whole), int32, double), np.float64(whole)),
        (as_class(saved(A=whole), int32, single), np.float32(whole)),
        (as_class(saved(A=np.complex64(1j * whole)), single, double), 1j * whole),
        (saved(A=sp.csc_array(whole)), np.float64(whole)),
        (saved(A=sp.csc_array(whole != 0)), whole != 0),
        *((saved(A=x), x) for x in (whole, whole != 0, np.int8(whole), np.complex64(0.1j * whole))),
    ]:
        assert_holds(read("a.mat", packed), expected)
    nested = as_class(saved(s={"a": whole, "b": whole != 0, "z": 1j * whole}), int32, double)
    for name, expected in [("s.a", np.float64(whole)), ("s.b", whole != 0), ("s.z", 1j * whole)]:
        assert_holds(read("a.mat", nested, name=name), expected)
    with pytest.raises(ValueError, match="single precision"):
        read("a.mat", as_class(saved(A=np.complex64([[0.1j]])), single, double))


def test_matlab_files_with_an_unreadable_variable(read):
    good = saved(K=sp.csc_array(DENSE))
    header, matrix = good[:128], good[128:]
    unknown_class = as_class(saved(other=DENSE), 7, 99)[128:]
    bad_zlib = struct.pack("2I", 15, 8) + b"not zlib"
    assert_holds(read("a.mat", header + unknown_class + matrix), DENSE)
    with pytest.raises(ValueError, match="cannot read 'other'"):
        read("a.mat", good + unknown_class, name="other")
    cut_short = saved(M=sp.csc_array(DENSE))[128:-9]
    for content in (header + bad_zlib + matrix, good + cut_short, good + b"cut"):
        assert_holds(read("a.mat", content, name="K"), DENSE)
        with pytest.raises(ValueError, match=r"damaged.*name=.*'K'"):
            read("a.mat", content)


@pytest.mark.skipif(not MATLAB_FILES.exists(), reason="SciPy is installed without its tests")
def test_files_that_matlab_wrote(h5py):
    expected = np.float32([[1, 2, 3, 4, 5], [2, 0, 0, 0, 0], [3, 0, 0, 0, 0]])
    for version in ("4.2c_SOL2", "6.1_SOL2", "7.4_GLNX86"):
        assert_holds(js.io.read(MATLAB_FILES / f"testsparse_{version}.mat"), expected)
    assert js.io.read(MATLAB_FILES / "logical_sparse.mat").dtype == bool
    with pytest.raises(ValueError, match="no matrix"):
        js.io.read(MATLAB_FILES / "parabola.mat")  # A function handle.
    angles = np.float32(np.pi / 4 * np.arange(9))
    assert_holds(js.io.read(MATLAB_FILES / "testhdf5_7.4_GLNX86.mat"), angles[None])


def add_matrix(root, path, matrix, attributes=(), keys=("data", "indices", "indptr")):
    group = root.create_group(path)
    group.attrs.update(attributes)
    for key, part in zip(keys, (matrix.data, matrix.indices, matrix.indptr), strict=True):
        group.create_dataset(key, data=part, compression="gzip")
    return group


def test_matlab_version_7_3(h5py, tmp_path):
    path, matrix = tmp_path / "a.mat", sp.csc_array(DENSE * (1 + 2j))
    matrix.data = matrix.data.view([("real", "f4"), ("imag", "f4")])
    attributes = {"MATLAB_class": np.bytes_("double"), "MATLAB_sparse": np.uint64(3)}
    with h5py.File(path, "w", userblock_size=512) as root:
        for name in ("Problem/A", "Problem/Zeros"):
            add_matrix(root, name, matrix, attributes, ("data", "ir", "jc"))
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert_holds(js.io.read(path), DENSE * (1 + 2j))


def test_anndata(h5py, tmp_path, read, monkeypatch):
    path = tmp_path / "a.h5ad"
    with h5py.File(path, "w") as root:
        root.create_group("obs"), root.create_group("var")
        add_matrix(root, "X", sp.csr_array(DENSE), {"encoding-type": "csr_matrix", "shape": (3, 4)})
        old = {"h5sparse_format": "csc", "h5sparse_shape": (3, 3)}
        add_matrix(root, "obsp/graph", sp.csc_array(GRAPH), old)
        root["layers/scaled"] = 2 * DENSE
    monkeypatch.setattr("jsparse.io._hdf5._CELLS_PER_READ", 8)
    for name, expected in [(None, DENSE), ("obsp/graph", GRAPH), ("layers/scaled", 2 * DENSE)]:
        assert_holds(js.io.read(path, name=name), expected)
    with pytest.raises(ValueError, match=r"cut\.h5ad: .*truncated"):
        read("cut.h5ad", path.read_bytes()[:-99])
    with h5py.File(path, "r+") as root:
        del root["X"]
        root.create_dataset("layers/huge", (10**6, 10**6), "f4", chunks=True)
    with pytest.raises(ValueError, match=r"no array 'X'.*'obsp/graph'"):
        js.io.read(path)
    with pytest.raises(ValueError, match="not all in the file"):
        js.io.read(path, name="layers/huge")


@pytest.mark.parametrize("group", ["matrix", "GRCh38"])
def test_10x(group, h5py, tmp_path):
    path, counts = tmp_path / "a.h5", np.int32(2 * DENSE)
    with h5py.File(path, "w") as root:
        add_matrix(root, group, sp.csc_array(counts)).update(shape=[3, 4], barcodes=[b"AC"] * 4)
    assert_holds(js.io.read(path), counts)
    with h5py.File(path, "r+") as root:
        del root[group]["barcodes"]
    with pytest.raises(ValueError, match="rows from columns"):
        js.io.read(path)


def test_10x_folders(tmp_path):
    counts, genome = np.int32(2 * DENSE), tmp_path / "hg19"
    genome.mkdir()
    with pytest.raises(ValueError, match=r"holds no matrix\.mtx"):
        js.io.read(genome)
    (genome / "genes.tsv").write_text("ENSG1\tA\n")
    (genome / "._matrix.mtx.gz").write_text("left by macOS")
    js.io.write(genome / "matrix.mtx.gz", js.asarray(counts))
    for folder in (genome, f"{tmp_path}/"):
        assert_holds(js.io.read(folder), counts)
    js.io.write(genome / "GSM2_matrix.mtx", js.asarray(counts))
    with pytest.raises(ValueError, match=r"2 matrices.*GSM2_matrix\.mtx, matrix\.mtx\.gz"):
        js.io.read(genome)


def test_hdf5_links(h5py, tmp_path):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as root:
        attributes = {"encoding-type": "csr_matrix", "shape": (3, 4)}
        root["layers/hard"] = add_matrix(root, "A", sp.csr_array(DENSE), attributes)
        root["layers/up"] = root
        links = {"soft": "/A", "group": "/layers", "loop": "/loop", "layers/broken": "/nothing"}
        root.update({name: h5py.SoftLink(target) for name, target in links.items()})
        root["elsewhere"] = h5py.ExternalLink("b.h5", "/A")
    for name in (None, "/A", "soft", "layers/hard", "group/hard"):
        assert_holds(js.io.read(path, name=name), DENSE)
    for name in ("loop", "layers/broken", "elsewhere"):
        with pytest.raises(ValueError, match=f"'{name}'.*link"):
            js.io.read(path, name=name)
    with h5py.File(path, "r+") as root:
        root["B"] = 2 * DENSE
        root["X"] = h5py.SoftLink("/B")
    assert_holds(js.io.read(path), 2 * DENSE)


def test_svmlight(tmp_path, read):
    datasets = pytest.importorskip("sklearn.datasets")
    assert_holds(read("a.svm", "\ufeff" + SAMPLES.replace("\n", "\r")), DENSE)
    assert_holds(read("a.txt", "# From scikit-learn\n" + SAMPLES), DENSE)
    assert_holds(read("a.svm", SAMPLES, name="labels"), np.float32([1, -1, 0]))
    assert_holds(read("a.svm", "1,2" + SAMPLES[1:]), DENSE)
    assert read("a.svm", SAMPLES, shape=(-1, 9)).shape == (3, 9)
    datasets.dump_svmlight_file(DENSE, [1, 2, 3], str(tmp_path / "b.svm"))
    assert_holds(js.io.read(tmp_path / "b.svm", first_index=0), DENSE)
    for content, options, cause in [
        ("1 0:1\n", {}, "first_index=0"),
        (SAMPLES + "1 2:1 1:1\n", {}, "line 4.*rising"),
        ("1 1:1e999\n", {}, "float64"),
        (SAMPLES, {"shape": (3, 3)}, "3 samples of 4 features"),
        ("# nothing\n", {}, "no samples"),
    ]:
        with pytest.raises(ValueError, match=f"a.svm: .*{cause}"):
            read("a.svm", content, **options)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("a.h5", "h5py", "hdf5"), ("a.svm", "sklearn.datasets", "svmlight")],
)
def test_missing_extras_are_named(name, module, extra, read, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"jsparse\[{extra}\]"):
        read(name, "")


@pytest.mark.parametrize("axes", [(1,), (0, 2)])
def test_gcxs_of_three_axes(axes, tmp_path):
    dense = DENSE.reshape(3, 2, 2)
    moved = np.moveaxis(dense, axes, range(len(axes)))
    rows = sp.csr_array(moved.reshape(np.prod(moved.shape[: len(axes)]), -1))
    members = {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr}
    np.savez(tmp_path / "a.npz", shape=dense.shape, compressed_axes=axes, fill_value=0, **members)
    assert_holds(js.io.read(tmp_path / "a.npz"), dense)
