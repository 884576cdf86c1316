import { openAlerts, pastAlerts } from "./alerts.js";
import { Chart, pointsIn } from "./chart.js";
import { button, h, remember, render, routeQuery } from "./dom.js";
import { panelsOf } from "./panels.js";
import { newestReadings, worn } from "./readings.js";
import { download, explain, get } from "./server.js";
import { DAY, HOUR, MINUTE, ago, knownZone, percent, title, when } from "./words.js";

const SPANS = { "6 h": 6 * HOUR, "24 h": DAY, "3 d": 3 * DAY, "7 d": 7 * DAY, "30 d": 30 * DAY, All: Infinity };
const SHORTEST_MS = 10_000;
const MARGIN_MINUTES = 120; // lines run to the edge, and forecasts are made before it
const OVER_AFTER_MS = 7 * DAY; // spans then end at the last sample, so that an old recording fills the charts
const RECENT_ALERTS = 6;
const ALERTS_MARKED = 300;

export function personView(page, subject) {
  const [facts, tools, problem] = [h("p.muted"), h("div.tools"), h("p.problem", { role: "alert" })];
  const [standing, controls, panels] = [h("div.standing"), h("div.range"), h("div.stack")];
  const [absent, history] = [h("p.absent"), h("div.stack")];
  const charts = new Map();
  let isFirst = true;

  async function load() {
    const person = await get(`subjects/${subject}`);
    const range = rangeOf(person);
    const query = {
      start: stamp(range.start),
      end: stamp(range.end),
      points: points(),
      margin_minutes: MARGIN_MINUTES,
    };
    const [data, changes] = await Promise.all([
      get(`subjects/${subject}/charts`, query),
      get("alerts", { subject, limit: ALERTS_MARKED }),
    ]);
    return { person, range, data, changes };
  }

  const refresh = page.follow(1000, load, show);
  const go = (changes) => (remember({ start: null, end: null, span: null, ...changes }), refresh());
  const zoom = (start, end) => go({ start: Math.round(start), end: Math.round(Math.max(end, start + SHORTEST_MS)) });

  function changed(reason) {
    render(problem, reason);
    refresh();
    page.refreshStatus();
  }

  function show({ person, range, data, changes }) {
    const zone = knownZone(person.timezone);
    render(facts, describe(person, zone));
    render(
      tools,
      h("a.button", { href: `#/forms?subject=${subject}`, "data-key": "forms" }, "Forms"),
      exports(subject, changed),
    );
    const [newest, calm] = [newestReadings(person), h("p.card.calm", {}, "No open alerts")];
    const alerts = person.alerts.length ? openAlerts(person.alerts, false, changed) : calm;
    render(standing, newest.length > 0 && h("div.card.readings.large", {}, newest), alerts);
    render(controls, person.last_seen && rangeControls(range, zone, go, zoom));
    render(
      history,
      changes.length > 0 && [h("h2", {}, "Recent alerts"), pastAlerts(changes.slice(0, RECENT_ALERTS), false)],
    );
    const choose = (horizon) => (remember({ horizon }), refresh());
    const wanted = panelsOf(person, data, { horizon: Number(routeQuery().get("horizon") ?? 30), choose, zone, range });
    const blank = wanted.filter((panel) => !pointsIn(panel, range) && !panel.excuse);
    draw(
      wanted.filter((panel) => !blank.includes(panel)),
      { zone, range, changes, address: location.hash },
    );
    const all = range.span !== "All" && button("Show all", () => go({ span: "All" }), { class: "inline" });
    const names = blank.map((panel) => panel.title).join(", ");
    render(
      absent,
      wanted.length
        ? names && [`Nothing in this stretch: ${names}. `, all]
        : "Charts appear with this person's first measurement.",
    );
  }

  function draw(wanted, context) {
    for (const panel of wanted) if (!charts.has(panel.title)) charts.set(panel.title, new Chart(zoom, page.signal));
    const elements = wanted.map((panel) => charts.get(panel.title).element);
    if (elements.length !== panels.children.length || elements.some((one, index) => one !== panels.children[index])) {
      panels.replaceChildren(...elements);
    }
    const raised = raisedBy();
    for (const panel of wanted) charts.get(panel.title).show(panel, { ...context, raised });
    const source = wanted.find((panel) => panel.sources.includes(raised?.source));
    if (isFirst && source) charts.get(source.title).element.scrollIntoView({ block: "center" });
    isFirst = false;
  }

  const heading = h("div.heading", {}, h("div", {}, h("h1", {}, subject), facts), tools);
  return h("div.stack", {}, heading, problem, standing, controls, panels, absent, history);
}

const stamp = (time) => new Date(Math.max(time, 0)).toISOString();
const points = () => Math.min(innerWidth + 400, 1600);

/** The alert whose link led here. */
function raisedBy() {
  const [source, since, at] = ["source", "since", "at"].map((name) => routeQuery().get(name));
  return source && { source, since: Number(since), at: Number(at) };
}

/** What the address asks for: a fixed stretch, the time around an alert, or a span up to now. */
function rangeOf(person) {
  const [query, raised] = [routeQuery(), raisedBy()];
  const [start, end] = [Number(query.get("start")), Number(query.get("end"))];
  if (start < end) return { start, end };
  if (!raised || query.has("span")) return latestSpan(person, query.get("span"));
  const isQuick = /^(glucose(?!_daily)|leptin|cortisol|hsi|appetite|meal)|_forecast$/.test(raised.source);
  const context = isQuick ? 6 * HOUR : 21 * DAY;
  return { start: raised.since - context, end: raised.at + context / 3 };
}

function latestSpan(person, wanted) {
  const [now, first, last] = [person.now, person.first_seen, person.last_seen].map((one) =>
    Date.parse(one ?? person.now),
  );
  const isOver = now - last > OVER_AFTER_MS;
  const edge = isOver ? last : now;
  const usual = person.signals.glucose ? "24 h" : "3 d";
  const isWorn = worn(person).some(([, stream]) => edge - Date.parse(stream.newest) < SPANS[usual] / 2);
  const span = Object.hasOwn(SPANS, wanted) ? wanted : isWorn ? usual : "All";
  const length = Math.max(Math.min(SPANS[span], 1.02 * (edge - first)), 10 * MINUTE);
  const hasForecast = Object.keys(person.readings).some((name) => name.endsWith("_forecast"));
  return { start: edge - length, end: edge + Math.max(length / 50, hasForecast ? 65 * MINUTE : 0), span, isOver };
}

function rangeControls({ start, end, span, isOver }, zone, go, zoom) {
  const length = end - start;
  const move = (symbol, label, from, to) =>
    button(symbol, () => zoom(start + from * length, end + to * length), {
      "aria-label": label,
      title: label,
      "data-key": label,
    });
  const spans = Object.keys(SPANS).map((name) =>
    button(name, () => go({ span: name }), { "aria-pressed": String(name === span) }),
  );
  const moves = [
    move("‹", "Earlier", -0.5, -0.5),
    move("−", "Zoom out", -0.5, 0.5),
    move("+", "Zoom in", 0.25, -0.25),
    move("›", "Later", 0.5, 0.5),
  ];
  return [
    h("div.group", { role: "group", "aria-label": "Span" }, spans),
    h("div.group", { role: "group", "aria-label": "Move", "data-range": !span && `${start} ${end}` }, moves),
    h("span.muted", {}, `${when(start, zone, "full")} – ${span && !isOver ? "now" : when(end, zone, "full")}`),
    span
      ? h("span.hint", {}, "Drag across a chart to zoom")
      : button("Back to live", () => go({ source: null, since: null, at: null })),
  ];
}

function describe(person, zone) {
  const seen =
    person.last_seen && (person.last_seen === person.now ? when(person.now, zone) : ago(person.last_seen, person.now));
  const facts = [
    person.group,
    seen ? `Last seen ${seen}` : "No samples yet",
    ...worn(person).map(([name, stream]) => `${title(name)} ${percent(stream.completeness)} complete over 24 h`),
    `Times in ${zone}`,
  ];
  return facts.filter(Boolean).join(" · ");
}

function exports(subject, changed) {
  return ["samples", "readings"].map((kind) => {
    const save = () =>
      download(`subjects/${subject}/${kind}`, { format: "csv" }, `${subject}-${kind}.csv`).catch((error) =>
        changed(`Not saved: ${explain(error)}.`),
      );
    return button(`${title(kind)} CSV`, save);
  });
}
