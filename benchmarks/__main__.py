"""Runs the benchmarks and writes their results into docs/performance.md."""

import argparse
import importlib
import pathlib

from benchmarks import compare, report

SECTIONS = ["comparison", "properties", "learning", "solvers"]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "matrices", nargs="?", type=pathlib.Path, help="a folder of .mtx or .mtx.gz files"
    )
    parser.add_argument(
        "--cora",
        type=pathlib.Path,
        help="the Cora folder; by default graphs/cora beside the matrices",
    )
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument(
        "--millions",
        nargs="+",
        type=float,
        default=[1, 10],
        help="entries in the generated matrices",
    )
    args = parser.parse_args()
    if args.matrices and not any(args.matrices.glob("*.mtx*")):
        parser.error(f"{args.matrices} has no .mtx or .mtx.gz files")
    cora = args.cora or (args.matrices and next(args.matrices.parent.glob("graphs/cora"), None))
    for section in args.sections:
        if section == "comparison":
            report.comparison(*compare.run(args.matrices, args.millions))
            continue
        module = importlib.import_module(f"benchmarks.{section}")
        rows = [
            row
            for part in module.PARTS
            for row in (part(cora) if part.__name__ == "graph_networks" else part())
        ]
        missing = " PyTorch is missing." if section == "learning" and not module.torch else ""
        report.write(
            section,
            f"Measured on {report.machine()}.{missing}\n\n"
            + report.table(["what", "measured", "target", ""], rows),
        )


if __name__ == "__main__":
    main()
