"""The Limits tab: how near each kernel is to each limit of the machine, and a roofline of every level."""

from collections.abc import Sequence
from html import escape

import numpy as np

from labkit.profiling.counters import Limits, machine_caches
from labkit.profiling.counters.time_model.explanation import terms_of
from labkit.profiling.counters.time_model.limits import MachineLimits
from labkit.profiling.results.causes import explanation_of
from labkit.profiling.results.measurement import KernelRecord, Measurement
from labkit.viz.panel import views
from labkit.viz.picture import (
    BLUE,
    FAINT,
    GREEN,
    INK,
    ORANGE,
    PURPLE,
    Picture,
    finish_axes,
    new_figure,
    to_picture,
)
from labkit.viz.plots import label_log_axis
from labkit.viz.text import shorten, show_time

_MOST_KERNELS = 4
_IN_THE_CORE, _OTHERS = (
    ("arithmetic", "shuffles", "gathers", "idle lanes"),
    ("latency", "atomics", "imbalance", "launch"),
)
_MARKERS = "osD^"
_WHY_NONE = "The limits need simulated counts of this machine's own caches, for a kernel that ran on the CPU."


def limits_html(measurement: Measurement) -> str:
    limits = measurement.limits
    kernels = [each for each in measurement.slowest_kernels() if measurement.model_of(each.name)][
        :_MOST_KERNELS
    ]
    if not (limits and kernels):
        return views.hint(_WHY_NONE)
    parts = [_bars_html(measurement, each, limits) for each in kernels]
    parts.append(views.image_html(draw_roofline(measurement, kernels, limits)))
    note = "A bar is the modelled time of one limit alone, over the measured time. Limits overlap."
    note += " The machine was busy when they were measured." * limits.was_busy
    return (
        f'{views.hint(note)}<div class="labkit-parts">{"".join(f"<div>{each}</div>" for each in parts)}</div>'
    )


def _bars_html(measurement: Measurement, kernel: KernelRecord, limits: MachineLimits) -> str:
    explanation, terms = explanation_of(measurement, kernel), terms_of(measurement.model_of(kernel.name))
    assert explanation is not None
    rows = []
    for name in (*_IN_THE_CORE, *limits.levels, *_OTHERS):
        share = min(1e3 * terms[name].total() / kernel.time.median, 1) if name in terms else 0
        kind = "labkit-bound" * (name == explanation.bound)
        bar = f'<div class="labkit-bar"><div style="width:{share:.1%}"></div></div>'
        rows.append(f'<tr class="{kind}"><td>{name}</td><td>{bar}</td><td>{share:.0%}</td></tr>')
    times = f"{show_time(kernel.time.median)} measured, {show_time(explanation.model_ms)} modelled"
    return f'<code>{escape(kernel.name)}</code>: {times}<table class="labkit-limits">{"".join(rows)}</table>'


def draw_roofline(
    measurement: Measurement, kernels: Sequence[KernelRecord], limits: MachineLimits
) -> Picture:
    """A kernel has a point for each level that it takes lines from, in the colour of that level's roof."""
    threads, line_bytes = measurement.values["threads"], machine_caches().line_bytes
    roofs = {level: Limits.of(limits.costs(threads), threads, level) for level in limits.levels}
    colours = dict(zip(reversed(roofs), (ORANGE, GREEN, BLUE, PURPLE), strict=False))
    figure = new_figure(520, 280)
    figure.set_layout_engine("constrained")
    axes, xs = figure.subplots(), [roof.ridge for roof in roofs.values()]
    for kernel, marker in zip(kernels, _MARKERS, strict=False):
        tasks = measurement.model_of(kernel.name)
        flops = sum(task.counts["flops"] for task in tasks)
        axes.plot([], [], marker, color=FAINT, label=shorten(kernel.name, 20) + " (no flops)" * (not flops))
        for level in roofs:
            if flops and (lines := sum(task.counts[f"{level} lines"] for task in tasks)):
                xs.append(flops / lines / line_bytes)
                axes.plot(
                    xs[-1], flops / kernel.time.median / 1e6, marker, color=colours[level], markersize=5
                )
    low, high = min(*xs, min(xs[: len(roofs)]) / 8) / 2, max(xs) * 4
    for level, roof in roofs.items():
        x = np.array([low, roof.ridge, high])
        name = f"{level}, {roof.bytes_per_second / 1e9:.0f} GB/s"
        axes.loglog(x[:2], x[:2] * roof.bytes_per_second / 1e9, color=colours[level], label=name)
    peak, start = roof.flops_per_second / 1e9, min(each.ridge for each in roofs.values())
    axes.loglog([start, high], [peak, peak], color=INK, label=f"f32, {peak:.0f} GFLOP/s")
    axes.set_xlim(low, high)
    for axis in (axes.xaxis, axes.yaxis):
        label_log_axis(axis)
    finish_axes(axes, "operations per byte from the level (simulated)", "GFLOP/s (measured)")
    for text in figure.legend(fontsize=7.5, frameon=False, loc="outside right upper").get_texts():
        text.set_parse_math(False)
    return to_picture(figure)
