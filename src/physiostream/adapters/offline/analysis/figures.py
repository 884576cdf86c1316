"""Draw the report's figures, as PNG images."""

from collections.abc import Iterable, Iterator
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator

from physiostream.adapters.offline.analysis.person import Person, Plan
from physiostream.adapters.offline.analysis.windows import DAY_WINDOWS, MEAL_WINDOWS
from physiostream.estimators.pulsatile.drive import COVERS
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.tracks.pulsatile import INDEX_NAMES

COLOURS = {
    "both": "#1f5fa8",
    "pulses_only": "#c77c02",
    "level_only": "#8a56b0",
    "causal": "#222222",
    "deconvolved": "#c8382e",
    "sleep": "#dcefdc",
    "meal": "#fbdcd8",
}
_HOUR = pd.Timedelta(hours=1)


def person_figures(people: Iterable[Person], plan: Plan) -> Iterator[bytes]:
    """Yield five panels for each person. One figure is redrawn, because making its axes takes longer than drawing."""
    figure = Figure((9, 6.6))
    panels = figure.subplots(5, sharex=True, height_ratios=[3, 1.5, 2.5, 1.7, 2])
    figure.subplots_adjust(left=0.09, right=0.97, top=0.99, bottom=0.08, hspace=0.12)
    unit, index = SIGNALS[plan.signal].unit, INDEX_NAMES[plan.signal]
    labels = (f"{plan.signal.title()}\n{unit}", f"Pulses\n{unit}", "State", "P(pulse)\nin 10 min")
    for panel, label in zip(panels, (*labels, "HSI" if index == "hsi" else "Index"), strict=True):
        panel.set_ylabel(label)
        panel.yaxis.set_label_coords(-0.055, 0.5)
        panel.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
        panel.spines[["top", "right"]].set_visible(False)
        panel.xaxis.set_visible(panel is panels[-1])
    for person in people:
        for panel in panels:
            for artist in [*panel.lines, *panel.collections]:
                artist.remove()
            panel.relim()
            panel.set_autoscaley_on(True)
        _draw_person(panels, person, index)
        _draw_clock(panels, person, plan)
        yield _png(figure)


def _draw_person(panels: Any, person: Person, index: str) -> None:
    level, secretion, state, probability, indexes = panels
    start = person.tables["samples"]["time"].iloc[0]
    samples = _columns(person.tables["samples"], start)
    level.plot(samples["hours"], samples["value"], ".", color=COLOURS["causal"], markersize=3, zorder=4)
    indexes.plot(samples["hours"], samples[f"{index}_causal"], ":", color=COLOURS["causal"], linewidth=1.2)
    pulses = person.tables["pulses"]
    secretion.vlines((pulses["time"] - start) / _HOUR, 0, pulses["size"], color=COLOURS["both"])
    for name, table in person.tables["states"].groupby("estimator"):
        own, colour, main = _columns(table, start), COLOURS[str(name)], name == "both"
        style = {"color": colour, "linewidth": 1.6 if main else 0.9, "zorder": 3 if main else 2}
        state.plot(own["hours"], own["state"], **style)
        indexes.plot(own["hours"], own[f"{index}_smoothed"], **style)
        probability.plot(own["hours"], own["pulse_probability"], **style)
        if main:
            level.plot(own["hours"], own["deconvolved_level"], color=COLOURS["deconvolved"], linewidth=0.9)
            level.plot(own["hours"], own["level"], **style)
            for panel, column in ((level, "level"), (state, "state"), (probability, "pulse_probability")):
                band = own[f"{column}_low"], own[f"{column}_high"]
                panel.fill_between(own["hours"], *band, color=colour, alpha=0.18, linewidth=0)
    secretion.set_ylim(0, 1.1 * pulses["size"].max() if len(pulses) else 1)
    probability.set_ylim(bottom=0)
    indexes.set_ylim(-0.05, 1.05)


def _columns(table: pd.DataFrame, start: pd.Timestamp) -> dict[str, Any]:
    """Return the numeric columns and the hours since `start`, with NaN in each gap so that no line bridges it."""
    hours = ((table["time"] - start) / _HOUR).to_numpy()
    gaps = np.flatnonzero(np.diff(hours) > COVERS / 60) + 1
    columns = {"hours": hours} | {str(name): cells.to_numpy() for name, cells in table.items() if cells.dtype == float}
    return {name: np.insert(cells, gaps, np.nan) for name, cells in columns.items()}


def _draw_clock(panels: Any, person: Person, plan: Plan) -> None:
    """Shade sleep and meals, and label the axis by the person's clock."""
    start, end = person.tables["samples"]["time"].iloc[[0, -1]]
    span = (end - start) / _HOUR
    times = pd.date_range(start, end, periods=min(int(span * 60) + 1, 20_000))
    hours = np.asarray((times - start) / _HOUR)
    for (_, window), mask in reversed(plan.schedule.masks(times, person.meals).items()):
        if window in ("sleep", "during"):
            edges = hours[np.flatnonzero(np.diff(mask, prepend=False, append=False)).clip(max=len(hours) - 1)]
            bars = list(zip(edges[::2], edges[1::2] - edges[::2], strict=True))
            for panel in panels:
                colour = COLOURS["sleep" if window == "sleep" else "meal"]
                limits = panel.get_ylim()
                panel.broken_barh(bars, (limits[0], limits[1] - limits[0]), color=colour, linewidth=0, zorder=0)
                panel.set_ylim(limits)
    every = next((every for every in (1, 3, 6, 12) if span <= 9 * every), 24 * int(span / 200 + 1))
    clock = pd.date_range(start.tz_localize(None).normalize(), end.tz_localize(None), freq=f"{every}h")
    ticks = clock.tz_localize(start.tz, ambiguous="NaT", nonexistent="NaT").dropna()
    style = "%H:%M" if span <= 27 else "%d %b\n%H:%M" if every < 24 else "%d %b"
    labels = dict(zip((ticks - start) / _HOUR, ticks.strftime(style), strict=True))
    panels[-1].xaxis.set_major_locator(FixedLocator(list(labels)))
    panels[-1].xaxis.set_major_formatter(FuncFormatter(lambda hour, _: labels[hour]))
    panels[-1].set_xlim(0, span)


def box_figure(windows: pd.DataFrame) -> bytes:
    """Return box plots of people's mean states in each window, with a panel for each visit."""
    visits = windows.groupby("visit", sort=False)
    periods = sorted(windows["period"].unique(), key=lambda period: period == "day")
    seen = set(zip(windows["period"], windows["window"], strict=True))
    slots = [(period, name) for period in periods for name in (*MEAL_WINDOWS, *DAY_WINDOWS) if (period, name) in seen]
    figure = Figure((9, 1 + 2.6 * len(visits)), layout="constrained")
    panels = figure.subplots(len(visits), sharex=True, sharey=True, squeeze=False)[:, 0]
    for panel, (visit, own) in zip(panels, visits, strict=True):
        means = [own["mean_state"][(own["period"] == period) & (own["window"] == name)] for period, name in slots]
        boxes = panel.boxplot(means, patch_artist=True, manage_ticks=False, medianprops={"color": COLOURS["both"]})
        for box, (_, name) in zip(boxes["boxes"], slots, strict=True):
            box.set_facecolor({"sleep": COLOURS["sleep"], "during": COLOURS["meal"]}.get(name, "white"))
        panel.set_title(str(visit), loc="left", parse_math=False)
        panel.set_ylabel("Mean state")
        panel.spines[["top", "right"]].set_visible(False)
    short = {"before_30": "−30", "after_30": "+30", "after_60": "+60"}
    panels[-1].set_xticks(range(1, len(slots) + 1), [p if n == "during" else short.get(n, n) for p, n in slots])
    return _png(figure)


def _png(figure: Figure) -> bytes:
    image = BytesIO()
    FigureCanvasAgg(figure).print_png(image, pil_kwargs={"compress_level": 3})  # type: ignore[no-untyped-call]
    return image.getvalue()
