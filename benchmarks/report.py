"""Writes results into the manual, between its markers, and draws the plot."""

import os
import pathlib
import platform
import re
import statistics

from benchmarks.compare import JAX_SPARSE, MAIN_OPS, OURS, PORTABLE, STANDARD, label
from benchmarks.timing import figure, is_slower, rounded

DOCS = pathlib.Path(__file__).parents[1] / "docs"
# Columns of speed-ups at a million entries: the peer, and which of our kernels.
PAIRS = {
    "Speed-up over SciPy": ("SciPy", OURS),
    "Over PyTorch": ("PyTorch", OURS),
    "Over JAX sparse": (JAX_SPARSE, OURS),
    "With no C++, over JAX sparse": (JAX_SPARSE, PORTABLE),
}


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def page_of(section):
    return DOCS / ("performance.md" if section == "summary" else "benchmarks.md")


def markers(section):
    return f"<!-- {section} -->", f"<!-- end {section} -->"


def missing_markers(sections):
    return [
        f"{marker} in docs/{page_of(section).name}"
        for section in sections
        for marker in markers(section)
        if marker not in page_of(section).read_text(encoding="utf-8")
    ]


def write(section, text):
    page = page_of(section)
    start, end = markers(section)
    before, _, rest = page.read_text(encoding="utf-8").partition(start)
    page.write_text(f"{before}{start}\n\n{text}\n\n{end}{rest.partition(end)[2]}", encoding="utf-8")


def machine():
    import jax

    info = pathlib.Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    name = model[1] if model else platform.processor()
    return f"{name}, {os.cpu_count()} cores; JAX device: {jax.devices()[0].device_kind}"


def fastest_peer(times):
    return min((name for name in times if name not in (OURS, PORTABLE)), key=times.get)


def speed_ups(seconds):
    """Ours over the fastest peer, by main op and input."""
    return {
        op: {name: times[fastest_peer(times)] / times[OURS] for name, times in seconds[op].items()}
        for op in MAIN_OPS
        if op in seconds
    }


def summary(seconds):
    rows = []
    for op, by_input in speed_ups(seconds).items():
        runs, speeds = seconds[op].values(), by_input.values()
        over_scipy = [times["SciPy"] / times[OURS] for times in runs]
        rows.append(
            [
                label(op),
                figure(statistics.geometric_mean(over_scipy)),
                figure(statistics.geometric_mean(speeds)),
                statistics.mode(map(fastest_peer, runs)),
                f"{sum(map(is_slower, speeds))} of {len(speeds)}",
            ]
        )
    header = ["Op", "Speed-up over SciPy", "Over the fastest peer", "Most often fastest peer"]
    return table([*header, "Matrices where a peer wins"], rows)


def by_matrix(speeds):
    names = list(dict.fromkeys(name for by_input in speeds.values() for name in by_input))
    rows = [
        [label(op), *(figure(by_input[name]) if name in by_input else "" for name in names)]
        for op, by_input in speeds.items()
    ]
    return table(["Op", *names], rows)


def by_library(runs):
    """A table for one matrix, from seconds by op and library."""

    def cell(times, theirs, ours):
        return figure(times[theirs] / times[ours]) if {theirs, ours} <= times.keys() else ""

    rows = [
        [label(op), f"{rounded(times[OURS] * 1e3)} ms", *(cell(times, *p) for p in PAIRS.values())]
        for op, times in runs.items()
    ]
    return table(["Op", "Time", *PAIRS], rows)


def comparison(versions, seconds):
    libraries = [f"{name} {version}" for name, version in versions.items() if name != PORTABLE]
    parts = [f"Measured on {machine()}. {'; '.join(libraries)}."]
    if speeds := speed_ups(seconds):
        parts += ["### Speed-up over the fastest peer, by matrix", by_matrix(speeds)]
    for name in STANDARD:
        if runs := {op: by_input[name] for op, by_input in seconds.items() if name in by_input}:
            parts += [f"### Every op on `{name}`", by_library(runs)]
    return "\n\n".join(parts)


def plot(speeds):
    from matplotlib.figure import Figure

    axes = (fig := Figure((9, 8), layout="constrained")).subplots()
    for y, by_input in enumerate(speeds.values()):
        values = list(by_input.values())
        colours = ["tab:red" if is_slower(value) else "tab:blue" for value in values]
        axes.scatter(values, [y] * len(values), 16, colours, alpha=0.6, label="one matrix")
        axes.scatter(statistics.geometric_mean(values), y, 40, "black", "D", label="geometric mean")
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(
        xscale="log", xlabel="speed-up over the fastest peer (red: slower)", ylim=(len(speeds), -1)
    )
    axes.set_yticks(range(len(speeds)), list(map(label, speeds)))
    axes.set_xticks(ticks := [0.5, 1, 2, 4, 8, 16], [f"{tick:g}x" for tick in ticks])
    axes.minorticks_off()
    axes.legend(*(part[:2] for part in axes.get_legend_handles_labels()), loc="upper right")
    fig.savefig(DOCS / "performance.png", dpi=110)
