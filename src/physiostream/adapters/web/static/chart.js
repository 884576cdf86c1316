// One panel of the person view, drawn with uPlot.

import { h, render } from "./dom.js";
import { DARK, FONT, Pen, ink } from "./pen.js";
import { DAY, MINUTE, figure, plain, when } from "./words.js";

const NULL_EXPAND = 2; // uPlot.join: a gap in one layer also covers the other layers' times inside it
const GAP = 5; // times the usual interval
const REACH_PX = 24;
const MOST_DOTS = 120;

let drawing = Promise.resolve();

/** How much a panel has to show in `range`. */
export function pointsIn(panel, { start, end }) {
  const counts = panel.layers
    .filter(Boolean)
    .map(({ x, y }) => x.filter((time, i) => time >= start && time <= end && y[i] != null).length);
  return counts.reduce((sum, count) => sum + count, 0);
}

export class Chart {
  constructor(zoom, signal) {
    [this.heading, this.moment, this.legend] = [h("h2"), h("time.age"), h("div.legend")];
    [this.area, this.blank, this.below] = [h("div.plot", { role: "img" }), h("div.blank"), h("div.below")];
    const top = h("div.top", {}, this.heading, this.moment);
    this.element = h("section.card.panel", {}, top, this.legend, this.area, this.blank, this.below);
    this.zoom = zoom;
    const resizing = new ResizeObserver(([{ contentRect }]) => {
      this.width = contentRect.width;
      this.redraw();
    });
    const scrolling = new IntersectionObserver((entries) => {
      this.isInView = entries.at(-1).isIntersecting;
      if (this.isBehind) this.redraw();
    });
    resizing.observe(this.area);
    scrolling.observe(this.area);
    DARK.addEventListener("change", () => this.redraw(), { signal });
    signal.addEventListener("abort", () => {
      for (const observer of [resizing, scrolling]) observer.disconnect();
      this.width = 0;
      this.plot?.destroy();
    });
  }

  /** Charts take turns, so that the first is on screen while the others are drawn. */
  redraw() {
    if (this.isQueued) return;
    this.isQueued = true;
    drawing = drawing
      .then(async () => {
        this.isQueued = this.isBehind = false;
        if (this.width) this.draw();
        await new Promise((resolve) => setTimeout(resolve));
      })
      .catch(reportError);
  }

  show(panel, context) {
    const isUpdate = this.plot && context.address === this.context.address;
    [this.panel, this.context, this.layers] = [panel, context, panel.layers.filter(Boolean)];
    const count = pointsIn(panel, context.range);
    render(this.heading, panel.title, h("small", {}, ` ${panel.unit}`));
    render(this.below, panel.below);
    render(this.blank, !count && panel.excuse);
    this.element.classList.toggle("raised", panel.sources.includes(context.raised?.source));
    this.area.ariaLabel = `${panel.title}: ${count} points`;
    this.area.hidden = this.legend.hidden = !count;
    this.area.style.height = `${this.size().height}px`;
    this.describe();
    this.isBehind = true;
    if (this.isInView || !isUpdate) this.redraw(); // out of sight, new data can wait
  }

  size() {
    return { width: this.width, height: this.panel.isSmall ? 140 : 210 };
  }

  draw() {
    const { range, zone } = this.context;
    const tables = this.layers.map((layer) => table(layer, range));
    const data = uPlot.join(
      tables,
      tables.map((one) => one.map(() => NULL_EXPAND)),
    );
    const make = JSON.stringify([
      zone,
      DARK.matches,
      this.width,
      this.layers.map((layer) => [layer.shape, layer.colour]),
    ]);
    if (make === this.make) return this.plot.setData(data);
    this.plot?.destroy();
    [this.make, this.plot] = [make, new uPlot(this.options(), data, this.area)];
  }

  options() {
    const { zone } = this.context;
    const axis = { stroke: ink("muted"), font: FONT, grid: { stroke: ink("faint"), width: 1 }, ticks: { show: false } };
    const series = [{}];
    const bands = [];
    for (const [index, layer] of this.layers.entries()) {
      series.push(style(layer, () => this.layers[index].x.length <= MOST_DOTS));
      if (!layer.low) continue;
      const edge = { width: 0, points: { show: false }, ...(layer.shape === "dots" && { paths: () => null }) };
      if (layer.shape !== "dots")
        bands.push({ series: [series.length + 1, series.length], fill: `${ink(layer.colour)}2b` });
      series.push(edge, edge);
    }
    return {
      ...this.size(),
      ms: 1,
      tzDate: (time) => uPlot.tzDate(new Date(time), zone),
      padding: [10, 12, 0, 0],
      legend: { show: false },
      cursor: {
        y: false,
        points: { show: false },
        drag: { setScale: false, dist: 6 },
        sync: { key: "person", filters: { pub: (type) => type !== "mousedown" && type !== "mouseup" } },
      },
      scales: {
        x: { range: () => [this.context.range.start, this.context.range.end] },
        y: {
          range: (_, low, high) =>
            this.panel.limits ?? heights(low, high, [...(this.panel.covers ?? []), ...(this.panel.guides ?? [])]),
        },
      },
      axes: [
        {
          ...axis,
          size: 26,
          space: 72,
          values: (_, times, __, ___, step) => times.map((time) => tick(time, step, zone)),
        },
        { ...axis, size: 50, space: 26, values: (_, values) => values.map(figure) },
      ],
      series,
      bands,
      hooks: {
        drawAxes: [(plot) => this.annotate(plot)],
        setCursor: [() => this.describe()],
        setSelect: [(plot) => this.select(plot)],
      },
    };
  }

  select(plot) {
    const { left, width } = plot.select;
    plot.setSelect({ left: 0, width: 0 }, false);
    if (width > 0) this.zoom(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
  }

  /** The legend, with the values under the cursor or else the last ones in view. */
  describe() {
    const { range, zone } = this.context;
    const left = this.plot?.cursor.left;
    const time = left >= 0 ? this.plot.posToVal(left, "x") : null;
    const reach = (REACH_PX * (range.end - range.start)) / this.width;
    const entries = this.layers
      .filter((layer) => layer.label)
      .map((layer) => {
        const index =
          time == null
            ? layer.x.findLastIndex((at) => at <= range.end && at >= range.start)
            : nearest(layer.x, time, reach);
        const interval = layer.low?.[index] != null && `${figure(layer.low[index])}–${figure(layer.high[index])}`;
        const quality = layer.quality?.[index];
        const remarks = [interval, layer.remarks?.[index], quality && quality !== "ok" && plain(quality)]
          .filter(Boolean)
          .join(", ");
        const key = h("i", { class: `${layer.colour} ${layer.isDashed ? "dashed" : layer.shape}` });
        return h("span", {}, key, layer.label, h("b", {}, figure(layer.y[index])), remarks && `(${remarks})`);
      });
    const meal = this.panel.meals?.length > 0 && h("span", {}, h("i.meal"), "Meal");
    const alert = this.alerts().length > 0 && h("span", {}, h("i.meal.alarm"), "Alert");
    render(this.legend, entries, meal, alert);
    render(this.moment, time != null && when(time, zone));
  }

  alerts() {
    const { changes, range } = this.context;
    const isInView = (alert) => Date.parse(alert.time) >= range.start && Date.parse(alert.time) <= range.end;
    const isOwn = (alert) => alert.state === "firing" && !alert.withdrawn && this.panel.sources.includes(alert.source);
    return changes.map((change) => change.alert).filter((alert) => isOwn(alert) && isInView(alert));
  }

  annotate(plot) {
    const pen = new Pen(plot);
    const { panel, context } = this;
    for (const [from, to, quality] of poorSpans(panel.quality)) pen.shade(from, to, ink("faint"), plain(quality));
    if (panel.sources.includes(context.raised?.source)) {
      pen.shade(context.raised.since, context.raised.at, `${ink("warning")}26`);
      pen.whisker(context.raised.at, plot.scales.y.min, plot.scales.y.max, ink("warning"), "alert");
    }
    for (const level of panel.guides ?? []) pen.level(level);
    for (const time of panel.meals ?? []) pen.pointer(time, ink("muted"), "bottom");
    for (const alert of this.alerts()) pen.pointer(Date.parse(alert.time), ink(alert.severity), "top");
    for (const { shape, x, low, high, colour } of this.layers) {
      if (shape === "dots" && low)
        x.forEach((time, i) => low[i] != null && pen.whisker(time, low[i], high[i], `${ink(colour)}70`));
    }
    plot.ctx.restore();
  }
}

function style({ shape, colour, isDashed, isThin, isWhole }, isSparse) {
  const stroke = ink(colour);
  const hasDots = { dots: () => true, joined: isSparse, steps: () => !isDashed && isSparse() }[shape];
  const paths = {
    dots: () => null,
    steps: uPlot.paths.stepped({ align: 1 }),
    stems: uPlot.paths.bars({ size: [1, 2, 2] }),
  }[shape];
  return {
    stroke,
    width: shape === "stems" ? 0 : isThin ? 1 : 1.6,
    ...(paths && { paths }),
    ...(shape === "stems" && { fill: `${stroke}a0` }),
    ...(isDashed && { dash: [4 * devicePixelRatio, 3 * devicePixelRatio] }),
    points: {
      size: isThin ? 3 : 6,
      width: 0,
      fill: stroke,
      show: hasDots ?? false,
      filter: hasDots || shape === "stems" || isWhole ? null : loners,
    },
  };
}

/** The points that no line reaches, which would otherwise not be seen. */
function loners(plot, index) {
  const known = [...plot.data[index].entries()].filter(([, value]) => value !== undefined);
  return known
    .filter(([, value], i) => value != null && known[i - 1]?.[1] == null && known[i + 1]?.[1] == null)
    .map(([at]) => at);
}

/** A layer's columns, with a null wherever its line should break. */
function table({ x, y, low, high, shape, isWhole }, range) {
  const columns = low ? [y, low, high] : [y];
  const steps = x.slice(1).map((time, i) => time - x[i]);
  const usual = steps.toSorted((one, other) => one - other)[steps.length >> 1];
  const longest = shape === "line" && !isWhole ? Math.max(GAP * usual, (range.end - range.start) / 150) : Infinity;
  const rows = x.flatMap((time, i) => [
    [time, ...columns.map((column) => column[i])],
    ...(steps[i] > longest ? [[time + 1]] : []),
  ]);
  return [x, ...columns].map((_, column) => rows.map((row) => row[column] ?? null));
}

function heights(low, high, covered) {
  const values = [low, high, ...covered].filter((value) => value != null);
  const [least, most] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 1];
  const room = 0.08 * (most - least) || 0.05 * Math.abs(most) || 1;
  return [least >= 0 ? Math.max(least - room, 0) : least - room, most + room];
}

function tick(time, step, zone) {
  if (step >= DAY) return when(time, zone, step >= 28 * DAY ? "year" : "date");
  if (step < MINUTE) return when(time, zone, "seconds");
  const clock = when(time, zone, "clock");
  return /^00\D00$/.test(clock) ? when(time, zone, "date") : clock;
}

function nearest(times, time, reach) {
  const after = times.findIndex((at) => at >= time);
  const candidates = (after < 0 ? [times.length - 1] : [after - 1, after]).filter(
    (index) => Math.abs(times[index] - time) <= reach,
  );
  return candidates.sort((one, other) => Math.abs(times[one] - time) - Math.abs(times[other] - time))[0];
}

/** The stretches in which a series' quality is not ok. */
function poorSpans(series) {
  const runs = [];
  series?.quality?.forEach((quality, i) => {
    if (quality === "ok") return;
    if (quality === series.quality[i - 1]) runs.at(-1)[1] = series.time[i];
    else runs.push([series.time[i], series.time[i], quality]);
  });
  return runs;
}
