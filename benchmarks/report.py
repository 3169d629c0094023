"""Writes results into docs/performance.md, between its markers, and draws the plot."""

import os
import pathlib
import platform
import re
import statistics

from benchmarks.compare import JAX_SPARSE, OURS, PORTABLE, STANDARD, TARGETS

DOCS = pathlib.Path(__file__).parents[1] / "docs"
PAGE = DOCS / "performance.md"
# The least speed-up on any one input.
FLOORS = dict.fromkeys(TARGETS, 0.8) | dict.fromkeys(
    ["A @ x", "A.T @ x", "CSR to CSC", "split, axis 0", "split, axis 1"], 1
)


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def markers(section):
    return f"<!-- {section} -->", f"<!-- end {section} -->"


def missing_markers(sections):
    text = PAGE.read_text(encoding="utf-8")
    return [marker for section in sections for marker in markers(section) if marker not in text]


def write(section, text):
    start, end = markers(section)
    before, _, rest = PAGE.read_text(encoding="utf-8").partition(start)
    PAGE.write_text(f"{before}{start}\n\n{text}\n\n{end}{rest.partition(end)[2]}", encoding="utf-8")


def machine():
    import jax

    info = pathlib.Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    name = model[1] if model else platform.processor()
    return f"{name}, {os.cpu_count()} cores; JAX device: {jax.devices()[0].device_kind}"


def speed_up(times):
    """Ours over the fastest peer, and that peer."""
    peer = min((name for name in times if name not in (OURS, PORTABLE)), key=times.get)
    return times[peer] / times[OURS], peer


def figure(ratio, least):
    text = f"{ratio:.2f}" if ratio < 10 else f"{ratio:.0f}"
    return text if ratio >= least else f"**{text}**"


def comparison(versions, seconds, draw):
    ratios = {
        op: {name: speed_up(times) for name, times in by_input.items()}
        for op, by_input in seconds.items()
    }
    names = list(dict.fromkeys(name for by_input in seconds.values() for name in by_input))
    standard = [name for name in names if name in STANDARD]
    summary, detail = [], []
    targets = {op: target for op, target in TARGETS.items() if op in seconds}
    for op, target in targets.items():
        values = [ratio for ratio, _ in ratios[op].values()]
        over_scipy = statistics.geometric_mean(
            times["SciPy"] / times[OURS] for times in seconds[op].values()
        )
        rival = statistics.mode(peer for _, peer in ratios[op].values())
        summary.append(
            [
                op,
                figure(statistics.geometric_mean(values), target),
                f"{target:g}",
                figure(min(values), FLOORS[op]),
                f"{FLOORS[op]:g}",
                rival,
                figure(over_scipy, 1),
            ]
        )
        detail.append(
            [
                op,
                *(
                    figure(ratios[op][name][0], FLOORS[op]) if name in ratios[op] else ""
                    for name in names
                ),
            ]
        )

    def against(op, theirs, ours):
        return [
            figure(seconds[op][name][theirs] / seconds[op][name][ours], 1)
            if {theirs, ours} <= seconds[op].get(name, {}).keys()
            else ""
            for name in standard
        ]

    million = [
        [
            op,
            *(
                f"{seconds[op][name][OURS] * 1e3:.3g}" if name in seconds[op] else ""
                for name in standard
            ),
            *against(op, "SciPy", OURS),
            *against(op, "PyTorch", OURS),
            *against(op, JAX_SPARSE, OURS),
            *against(op, JAX_SPARSE, PORTABLE),
        ]
        for op in seconds
    ]
    columns = ["ms", "over SciPy", "over PyTorch", "over JAX sparse", "portable over JAX sparse"]
    parts = [
        f"Measured on {machine()}. "
        + "; ".join(f"{name} {version}" for name, version in versions.items() if name != PORTABLE)
        + ".",
    ]
    if summary:
        header = ["op", "geometric mean", "target", "worst input", "its target"]
        parts += [
            table([*header, "usually the fastest peer", "mean over SciPy"], summary),
            "### By input",
            table(["op", *names], detail),
        ]
    if standard:
        header = [f"{column}, {name.split()[0]}" for column in columns for name in standard]
        parts += ["### At a million entries", table(["op", *header], million)]
    if draw:
        plot({op: [ratio for ratio, _ in ratios[op].values()] for op in targets})
    return "\n\n".join(parts)


def plot(ratios):
    from matplotlib.figure import Figure

    axes = (fig := Figure((8, 6.5), layout="constrained")).subplots()
    for y, (op, values) in enumerate(ratios.items()):
        axes.scatter(
            values,
            [y] * len(values),
            16,
            ["tab:blue" if v >= 1 else "tab:red" for v in values],
            alpha=0.6,
            label="one input",
        )
        axes.scatter(statistics.geometric_mean(values), y, 40, "black", "D", label="geometric mean")
        axes.scatter(TARGETS[op], y, 160, "tab:green", "|", label="target")
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(
        xscale="log", xlabel="speed-up over the fastest peer (red: slower)", ylim=(len(ratios), -1)
    )
    axes.set_yticks(range(len(ratios)), list(ratios))
    axes.set_xticks(ticks := [0.5, 1, 2, 4, 8, 16], [f"{tick:g}x" for tick in ticks])
    axes.minorticks_off()
    axes.legend(*(part[:3] for part in axes.get_legend_handles_labels()), loc="upper right")
    fig.savefig(DOCS / "performance.png", dpi=110)
