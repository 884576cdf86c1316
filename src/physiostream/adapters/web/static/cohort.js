import { alertLink, severityMark } from "./alerts.js";
import { empty, h, pager, remember, render, routeQuery, select } from "./dom.js";
import { newestReadings, worn } from "./readings.js";
import { get } from "./server.js";
import { ago, percent, plain, title, when } from "./words.js";

const PAGE = 25;
const READINGS_SHOWN = 3;
const ALERTS_SHOWN = 2;
const FILTERS = {
  all: ["Subjects", "with data or on the roster"],
  attention: ["Need attention", "have an unanswered warning"],
  quiet: ["Quiet", "have stopped sending"],
};
const ORDERS = [
  ["attention", "Attention first"],
  ["subject", "By id"],
  ["last_seen", "Longest unseen first"],
];

export function cohortView(page) {
  const [filters, rejects, notices, table] = [h("div.filters"), h("div.tile"), h("div"), h("div")];
  const state = () => ({ only: "all", order: "attention", search: "", offset: 0, ...Object.fromEntries(routeQuery()) });
  const load = () =>
    Promise.all([get("subjects", { ...state(), limit: PAGE }), get("alerts/open", { subject: "_cohort" })]);
  const refresh = page.follow(2000, load, show);
  const change = (changes) => (remember({ offset: null, ...changes }), refresh());

  function show([cohort, shared]) {
    render(
      filters,
      Object.keys(FILTERS).map((only) => filter(only, cohort.counts[only], state().only, change)),
    );
    render(
      notices,
      shared.alerts.map((open) => h("p.notice", {}, severityMark(open), alertLink(open))),
    );
    const pages = pager(Number(state().offset), PAGE, cohort.matching, (offset) => change({ offset }));
    render(table, cohort.subjects.length ? rows(cohort.subjects) : nobody(cohort.counts.all), pages);
  }

  page.statusListeners.push((status) => render(rejects, refused(status.rejects)));
  const search = h("input", {
    type: "search",
    placeholder: "Id or group",
    "aria-label": "Search by id or group",
    maxlength: 200,
    value: state().search,
    oninput: () => change({ search: search.value }),
  });
  const order = select(ORDERS, state().order, {
    "aria-label": "Order",
    onchange: () => change({ order: order.value }),
  });
  const heading = h("div.heading", {}, h("h1", {}, "Cohort"), h("div.tools", {}, search, order));
  return h("div.stack", {}, heading, h("div.summary", {}, filters, rejects), notices, table);
}

function filter(only, count, chosen, change) {
  const [label, meaning] = FILTERS[only];
  return h(
    "button.tile",
    {
      "aria-pressed": String(only === chosen),
      "data-key": only,
      class: count > 0 && only,
      onclick: () => change({ only }),
    },
    h("span.name", {}, label),
    h("strong", {}, count.toLocaleString()),
    h("span.age", {}, meaning),
  );
}

function refused(byReason) {
  const reasons = Object.entries(byReason);
  const total = reasons.reduce((sum, [, count]) => sum + count, 0);
  const listed = reasons.map(([reason, count]) => `${count.toLocaleString()} ${plain(reason)}`).join(" · ");
  return [
    h("span.name", {}, "Rejects"),
    h("strong", {}, total.toLocaleString()),
    h("span.age", {}, listed || "since the engine started"),
  ];
}

function nobody(everybody) {
  if (everybody) return empty("Nobody matches", "Clear the search, or choose Subjects above.");
  return empty(
    "No samples yet",
    "People appear here with their first sample. Run ",
    h("code", {}, "physiostream simulate"),
    ", or ",
    h("a", { href: "#/forms", "data-key": "forms" }, "be your own first subject"),
    ".",
  );
}

function rows(people) {
  const columns = ["Subject", "Alerts", "Newest readings", "Last seen", "Complete, 24 h"];
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      columns.map((name) => h("th", { scope: "col" }, name)),
    ),
  );
  return h("table.card.cohort", {}, head, h("tbody", {}, people.map(row)));
}

function row(person) {
  const link = h("a.subject", { href: `#/subjects/${person.subject}`, "data-key": person.subject }, person.subject);
  const alerts = person.alerts.map((open) =>
    h("div.flag", {}, severityMark(open), alertLink(open, open.alert.summary)),
  );
  return h(
    "tr",
    {},
    h("th", { scope: "row" }, link, person.group && h("div.age", {}, person.group)),
    h("td.flags", {}, some(alerts, ALERTS_SHOWN)),
    h("td.newest", {}, h("div.readings", {}, some(newestReadings(person), READINGS_SHOWN))),
    h("td.seen", {}, lastSeen(person)),
    h("td.complete", {}, completeness(person)),
  );
}

const some = (items, most) => [
  items.slice(0, most),
  items.length > most && h("span.age.more", {}, `+${items.length - most} more`),
];

function lastSeen({ last_seen: last, now, timezone }) {
  if (!last) return h("span.muted", {}, "Never");
  // On the samples' clock a person's last sample is their now, so its age says nothing.
  return [last !== now && h("div", {}, ago(last, now)), h("div.age", {}, when(last, timezone, "zoned"))];
}

function completeness(person) {
  const [signal, stream] = worn(person)[0] ?? [];
  if (!stream) return null;
  const bar = h("meter", { value: stream.completeness, low: 0.7, optimum: 1, "aria-label": "Completeness" });
  return [
    h("div", {}, bar, percent(stream.completeness)),
    h("div.age", {}, title(signal), !stream.is_fresh && ", silent"),
  ];
}
