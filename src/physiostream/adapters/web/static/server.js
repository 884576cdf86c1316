import { queryString, routeQuery } from "./dom.js";

const TIMEOUT_MS = 45_000;
const REST = 15; // a view rests this many times as long as its query took, so that it cannot load the server
const LONGEST_REST_MS = 10_000;

export class Refusal extends Error {
  constructor(status, body) {
    super(body.detail ?? body.rejects?.map((reject) => reject.message).join("; ") ?? `status ${status}`);
    this.status = status;
  }
}

async function call(path, options) {
  const key = routeQuery().get("key") ?? sessionStorage.getItem("token");
  const headers = {
    ...(key && { Authorization: `Bearer ${key}` }),
    ...(options.body && { "Content-Type": "application/json" }),
  };
  const response = await fetch(`/api/${path}`, { headers, ...options });
  if (!response.ok) throw new Refusal(response.status, await response.json().catch(() => ({})));
  return response;
}

export async function get(path, query = {}, timeoutMs = TIMEOUT_MS) {
  return (await call(path + queryString(query), { signal: AbortSignal.timeout(timeoutMs) })).json();
}

export function post(path, body) {
  return call(path, { method: "POST", body: JSON.stringify(body), signal: AbortSignal.timeout(TIMEOUT_MS) });
}

export async function download(path, query, name) {
  const href = URL.createObjectURL(await (await call(path + queryString(query), {})).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), TIMEOUT_MS);
}

export const explain = (error) => (error instanceof Refusal ? error.message : "the server cannot be reached");

/** Call `show(await load())` again and again while the tab is visible, until `signal`. Gives a way to do it now. */
export function follow(signal, everyMs, load, show, fail) {
  let timer;
  let turn = 0;
  async function refresh() {
    clearTimeout(timer);
    if (signal.aborted || (document.hidden && turn)) return;
    const [mine, started] = [++turn, performance.now()];
    const act = await load().then(
      (result) => () => show(result),
      (error) => () => fail(error),
    );
    if (mine !== turn || signal.aborted) return;
    timer = setTimeout(refresh, Math.max(everyMs, Math.min(REST * (performance.now() - started), LONGEST_REST_MS)));
    act();
  }
  document.addEventListener("visibilitychange", refresh, { signal });
  refresh();
  return refresh;
}
