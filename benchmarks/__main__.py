"""Runs the benchmarks and writes their results into the manual."""

import argparse
import importlib
import inspect
import pathlib
import re
import sys
import time

from benchmarks import compare, report

SECTIONS = [
    "comparison",
    "preparing",
    "transforms",
    "properties",
    "workloads",
    "notebook",
    "learning",
    "networks",
    "graphs",
    "models",
    "solvers",
    "factorizations",
    "pivoting",
    "iterative",
]


def parts_of(section):
    if section == "comparison":
        return []
    return importlib.import_module(f"benchmarks.{section}").PARTS


def measure(section, args):
    """A section's text, or nothing if the filters leave nothing of it."""
    if section == "comparison":
        if args.parts:
            return ""
        versions, seconds = compare.run(
            args.matrices, args.millions, args.ops, args.inputs, args.libraries
        )
        if args.write:
            report.write("summary", report.summary(seconds))
            report.plot(report.speed_ups(seconds))
        return report.comparison(versions, seconds) if seconds else ""
    # Only the comparison has libraries, and only it and the transforms have ops and inputs.
    if not args.parts and (
        args.libraries or ((args.ops or args.inputs) and section != "transforms")
    ):
        return ""
    module = importlib.import_module(f"benchmarks.{section}")
    parts = [part for part in module.PARTS if not args.parts or part.__name__ in args.parts]
    if not parts:
        return ""
    if section == "transforms":
        return module.run(parts, args.matrices, args.millions, args.ops, args.inputs)
    cora = args.cora or (args.matrices and next(args.matrices.parent.glob("graphs/cora"), None))
    folders = {"cora": cora, "matrices": args.matrices}
    rows = [
        row
        for part in parts
        for row in part(
            *(folders[name] for name in folders if name in inspect.signature(part).parameters)
        )
    ]
    missing = " PyTorch is missing." if section == "learning" and not module.torch else ""
    return f"Measured on {report.machine()}.{missing}\n\n" + report.table(
        ["Case", "Measure", "Result"], rows
    )


def regex(text):
    try:
        re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None
    return text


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
    parser.add_argument(
        "--write", action="store_true", help="rewrite the docs despite --sections or --millions"
    )
    filters = parser.add_argument_group("filters", "With any of these, results are only printed.")
    filters.add_argument("--sections", nargs="+", choices=SECTIONS)
    filters.add_argument(
        "--millions",
        nargs="+",
        type=float,
        help="entries in the generated matrices; by default 1 and 10",
    )
    filters.add_argument("--parts", nargs="+", help="names from the PARTS of a section's module")
    for name, scope in [
        ("ops", "in the comparison and the transforms"),
        ("inputs", "in the comparison and the transforms"),
        ("libraries", "in the comparison, besides SciPy and jsparse"),
    ]:
        filters.add_argument(
            f"--{name}", type=regex, default="", metavar="REGEX", help=f"{name} {scope}"
        )
    args = parser.parse_args()
    if args.matrices and not any(args.matrices.glob("*.mtx*")):
        parser.error(f"{args.matrices} has no .mtx or .mtx.gz files")
    partial = args.parts or args.ops or args.inputs or args.libraries
    if args.write and partial:
        parser.error("--write takes whole sections. Drop --parts, --ops, --inputs and --libraries.")
    args.write |= not (partial or args.sections or args.millions)
    args.sections, args.millions = args.sections or SECTIONS, sorted(args.millions or [1, 10])
    if args.write and (missing := report.missing_markers(["summary", *args.sections])):
        parser.error(f"these lines are missing: {', '.join(missing)}")
    if args.parts:
        names = [part.__name__ for section in args.sections for part in parts_of(section)]
        if not set(args.parts) <= set(names):
            parser.error(f"the parts of these sections are: {', '.join(names) or 'none'}")
    found = False
    for section in args.sections:
        start = time.perf_counter()
        if text := measure(section, args):
            found = True
            print(text, flush=True)
            print(f"{section} took {time.perf_counter() - start:.0f} s", file=sys.stderr)
            if args.write:
                report.write(section, text)
    if not found:
        parser.error("the filters match nothing")


if __name__ == "__main__":
    main()
