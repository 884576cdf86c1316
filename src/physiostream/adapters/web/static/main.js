import { alertsView } from "./alerts.js";
import { cohortView } from "./cohort.js";
import { empty, field, h, render, routeQuery } from "./dom.js";
import { formsView } from "./forms.js";
import { personView } from "./person.js";
import { follow, get } from "./server.js";
import { capital } from "./words.js";

const [main, nav, badge, lamp, banner] = ["main", "nav", "#unanswered", "#state", "#error-banner"].map((selector) =>
  document.querySelector(selector),
);
const STATES = {
  ok: ["Live"],
  starting: ["Starting", "The engine is starting. Its first run compiles the estimators, which can take a minute."],
  stalled: ["Stalled", "The engine has stopped storing samples, so this may be out of date. See its log."],
  no_broker: [
    "No broker",
    "The engine has lost its broker and is reconnecting. No samples arrive from devices meanwhile.",
  ],
  away: ["Disconnected", "The server cannot be reached, so this may be out of date. The page keeps trying."],
};
const STATUS_EVERY_MS = 2000;
const STATUS_TIMEOUT_MS = 8000;

let leaving = new AbortController();
let session;

function showState(state) {
  const [word, advice] = STATES[state];
  document.body.dataset.state = state;
  render(lamp, word);
  render(banner, advice);
  banner.hidden = !advice;
}

function fail(error) {
  if (error.status === 401) return signIn();
  showState("away");
}

/** A view's query. What the server refuses, such as an unknown subject, is said above the view. */
function followView(signal, problem, everyMs, load, show) {
  const refused = (error) =>
    error.status && error.status !== 401 ? render(problem, `${capital(error.message)}.`) : fail(error);
  return follow(signal, everyMs, load, (result) => (render(problem), show(result)), refused);
}

function signIn() {
  leaving.abort();
  const wasWrong = sessionStorage.getItem("token");
  sessionStorage.removeItem("token");
  [session, nav.hidden, banner.hidden, lamp.textContent] = [null, true, true, ""];
  if (routeQuery().has("key"))
    return main.replaceChildren(
      empty("This link does not work", "It may have expired. Ask the study team for a new one."),
    );
  const token = h("input", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "current-password" });
  const onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("token", token.value.trim());
    route();
  };
  const problem = wasWrong && h("p.problem", { role: "alert" }, "That is not this server's token.");
  main.replaceChildren(
    h(
      "form.card.narrow.stack",
      { onsubmit },
      h("h1", {}, "Sign in"),
      field("Token", token),
      problem,
      h("button.primary", {}, "Sign in"),
    ),
  );
  token.focus();
}

async function loadSession() {
  const found = await get("session");
  return { ...found, key: routeQuery().get("key"), clockOffset: Date.parse(found.now) - Date.now() };
}

async function route() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  try {
    if (session?.key !== routeQuery().get("key")) session = await loadSession();
  } catch (error) {
    if (error.status !== 401) setTimeout(() => signal.aborted || route(), STATUS_EVERY_MS);
    return signal.aborted || fail(error);
  }
  if (signal.aborted) return;
  const [, section = "", subject] = location.hash.split("?")[0].split("/");
  const problem = h("p.problem", { role: "alert" });
  const page = { signal, session, statusListeners: [], follow: (...query) => followView(signal, problem, ...query) };
  nav.hidden = Boolean(session.participant);
  banner.hidden = true;
  if (!session.participant) page.refreshStatus = followStatus(page);
  const views = { alerts: alertsView, forms: formsView, subjects: subject ? personView : cohortView };
  const view = session.participant ? formsView : Object.hasOwn(views, section) ? views[section] : cohortView;
  main.replaceChildren(problem, view(page, subject));
  const current = { alerts: "#/alerts", forms: "#/forms" }[section] ?? "#/";
  for (const link of nav.children) link.ariaCurrent = link.hash === current ? "page" : null;
  document.title = `${main.querySelector("h1").textContent} · physiostream`;
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
}

function followStatus(page) {
  const show = (status) => {
    showState(status.state);
    badge.hidden = !status.unanswered;
    render(badge, status.unanswered.toLocaleString());
    for (const listener of page.statusListeners) listener(status);
  };
  return follow(page.signal, STATUS_EVERY_MS, () => get("status", {}, STATUS_TIMEOUT_MS), show, fail);
}

addEventListener("hashchange", route);
route();
