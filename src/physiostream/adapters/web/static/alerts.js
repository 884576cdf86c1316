import { button, empty, field, h, pager, queryString, remember, render, routeQuery, select } from "./dom.js";
import { explain, get, post } from "./server.js";
import { capital, localised, when } from "./words.js";

const COHORT = "_cohort";
const PAGE = 50;
const SNOOZES = [
  [30, "30 min"],
  [60, "1 h"],
  [240, "4 h"],
  [1440, "1 day"],
  [10080, "1 week"],
];
let snoozeMinutes = 60;

export function severityMark({ alert, phase = "firing" }) {
  const word = alert.state === "resolved" ? (alert.withdrawn ? "withdrawn" : "resolved") : alert.severity;
  return h("span.mark", { class: phase === "firing" ? word : `${word} answered` }, capital(word));
}

/** To the data that raised it. */
export function alertLink({ alert, timezone, number }, text = localised(alert.message, timezone)) {
  const [since, at] = [alert.since, alert.time].map(Date.parse);
  const own = `#/subjects/${alert.subject}${queryString({ source: alert.source, since, at })}`;
  return h(
    "a.alert",
    { href: alert.subject === COHORT ? "#/?only=quiet" : own, "data-key": number ?? alert.episode },
    text,
  );
}

function line(entry, isNamed, standing, actions) {
  const { alert, timezone } = entry;
  const who = isNamed && h("strong", {}, alert.subject === COHORT ? "Many subjects" : alert.subject);
  const facts = [when(alert.time, timezone, "zoned"), standing].filter(Boolean).join(" · ");
  const text = localised(alert.message, timezone).replace(/^(Resolved|Withdrawn): /, ""); // the mark says that
  const what = h("div.what", {}, h("div", {}, who, alertLink(entry, text)), h("div.age", {}, facts));
  return h("li", {}, severityMark(entry), what, actions && h("div.actions", {}, actions));
}

/** Open alerts with their buttons. `changed` is called after each answer, with the reason if it failed. */
export function openAlerts(alerts, isNamed, changed) {
  const lines = alerts.map((open) => {
    const { episode, subject, summary, withdrawn } = open.alert;
    const act = (label, action, body) =>
      button(
        label,
        () =>
          post(`alerts/${episode}/${action}`, body()).then(
            () => changed(),
            (error) => changed(`Not done: ${explain(error)}.`),
          ),
        { "data-key": `${action} ${episode}`, "aria-label": `${label}: ${subject}, ${summary}` },
      );
    const snooze = `Snooze ${SNOOZES.find(([minutes]) => minutes === snoozeMinutes)[1]}`;
    const actions = [
      ["firing", "snoozed"].includes(open.phase) && act("Acknowledge", "acknowledge", () => ({})),
      act(snooze, "snooze", () => ({ minutes: snoozeMinutes })),
    ];
    const answer = open.snoozed_until
      ? `Snoozed until ${when(open.snoozed_until, open.timezone, "zoned")}`
      : open.phase === "acknowledged" && "Acknowledged";
    return line(
      open,
      isNamed,
      [answer, withdrawn && "later data does not support it"].filter(Boolean).join(" · "),
      actions,
    );
  });
  return h("ul.card.alerts", {}, lines);
}

export function pastAlerts(changes, isNamed) {
  return h(
    "ul.card.alerts",
    {},
    changes.map((change) => line(change, isNamed, !change.notified && "nobody was notified")),
  );
}

export function alertsView(page) {
  const [open, past, problem] = [h("div"), h("div"), h("p.problem", { role: "alert" })];
  const [offset, before] = [() => Number(routeQuery().get("offset")), () => routeQuery().get("before")];
  const load = () =>
    Promise.all([
      get("alerts/open", { offset: offset(), limit: PAGE }),
      get("alerts", { before: before(), limit: PAGE }),
    ]);
  const refresh = page.follow(2000, load, show);
  const go = (changes) => (remember(changes), refresh());

  function changed(reason) {
    render(problem, reason);
    refresh();
    page.refreshStatus();
  }

  function show([inbox, changes]) {
    const pages = pager(offset(), PAGE, inbox.matching, (offset) => go({ offset }));
    render(
      open,
      inbox.matching ? openAlerts(inbox.alerts, true, changed) : empty("No open alerts", "New ones appear here."),
      pages,
    );
    const older = [
      before() && button("Newest", () => go({ before: null })),
      changes.length === PAGE && button("Older", () => go({ before: changes.at(-1).number })),
    ];
    render(
      past,
      changes.length ? pastAlerts(changes, true) : h("p.muted", {}, "Nothing here."),
      h("div.pager", {}, older),
    );
  }

  const length = select(SNOOZES, snoozeMinutes, {
    onchange: () => ((snoozeMinutes = Number(length.value)), refresh()),
  });
  const heading = h("div.heading", {}, h("h1", {}, "Alerts"), h("div.tools", {}, field("Snooze for", length)));
  return h("div.stack", {}, heading, problem, open, h("h2", {}, "History"), past);
}
