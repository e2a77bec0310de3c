"""Draws a run's logs as one page, which has no script and loads nothing."""

import html
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from partita.watching.logs import LOGS, read_log

Points = list[tuple[float, float]]
WIDTH, HEIGHT, LEFT, BELOW, MOST_POINTS = 440, 220, 64, 24, 400
STYLE = """
:root { color-scheme: light dark; font: 15px system-ui, sans-serif }
body { margin: 2em } main { display: flex; flex-wrap: wrap; gap: 2em } h2 { font-size: 1em }
svg { overflow: visible; font-size: 11px; fill: currentColor } line { stroke: #8884 }
polyline { fill: none; stroke: currentColor; stroke-width: 1.5 } small { font-weight: normal }
.train { color: #2f7ed8 } .eval { color: #e8710a }
"""


def thinned(points: Points) -> Points:
    """Neighbours give way to their mean."""
    size = -(-len(points) // MOST_POINTS)
    runs = (points[first : first + size] for first in range(0, len(points), size))
    return [(fmean(x for x, _ in run), fmean(y for _, y in run)) for run in runs]


def chart(name: str, logs: dict[str, Points]) -> str:
    curves = {kind: thinned(points) for kind, points in logs.items()}
    steps, values = zip(*(point for points in curves.values() for point in points), strict=True)
    last, low, high = max(*steps, 1), min(values), max(values)

    def x_of(step: float) -> str:
        return f"{LEFT + step / last * (WIDTH - LEFT):.1f}"

    def y_of(value: float) -> str:
        return f"{(HEIGHT - BELOW) * ((high - value) / (high - low) if high > low else 0.5):.1f}"

    parts = [
        f'<line x1="{LEFT}" x2="{WIDTH}" y1="{y_of(value)}" y2="{y_of(value)}"/>'
        f'<text x="{LEFT - 6}" y="{y_of(value)}" dy="4" text-anchor="end">{value:.4g}</text>'
        for value in sorted({low, (low + high) / 2, high})
    ]
    parts += (
        f'<text x="{x_of(step)}" y="{HEIGHT - 6}" text-anchor="middle">{step:,}</text>'
        for step in sorted({0, round(last / 2), round(last)})
    )
    for kind, points in curves.items():
        line = " ".join(f"{x_of(x)},{y_of(y)}" for x, y in points)
        dots = "".join(f'<circle cx="{x_of(x)}" cy="{y_of(y)}" r="2"/>' for x, y in points)
        parts.append(
            f'<g class="{kind}"><polyline points="{line}"/>{dots * (len(points) < 50)}</g>'
        )
    latest = " ".join(
        f'<small class="{kind}">{kind} {own[-1][1]:.4g}</small>' for kind, own in logs.items()
    )
    drawing = f'<svg width="{WIDTH}" height="{HEIGHT}" role="img">{"".join(parts)}</svg>'
    return f"<section><h2>{html.escape(name)} {latest}</h2>{drawing}</section>"


def draw_curves(run: Path) -> str:
    series: defaultdict[str, defaultdict[str, Points]] = defaultdict(lambda: defaultdict(list))
    for kind in LOGS:
        for step, figures in read_log(run, kind):
            for name, value in figures.items():
                series[name.partition("/")[2]][kind].append((step, value))
    title = html.escape("/".join(run.resolve().parts[-2:]))
    charts = "\n".join(chart(name, logs) for name, logs in series.items())
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>'
        f"<style>{STYLE}</style><h1>{title}</h1><p>By step.</p><main>\n{charts}\n</main></html>\n"
    )
