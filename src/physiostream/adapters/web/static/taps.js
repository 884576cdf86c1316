// The tapping test of Lauraitis et al. (2018). docs/methods/huntington.md gives the procedure that this follows.

import { button, h } from "./dom.js";

const ROUNDS = 3;
const MODES = [2, 3, 5];
const COLOURS = ["#e4572e", "#3d9be9", "#f2b705", "#3cb371", "#b57edc"];
const DIAMETER_INCHES = 15 / 25.4;
const SLOWEST_MS = 120_000;
const BAR_PX = 56;

export const TAPS_A_SITTING = ROUNDS * MODES.reduce((sum, circles) => sum + circles);

/** One sitting, on the whole screen. Gives its taps as samples, or null if the person stopped. */
export async function tapTest(now, signal) {
  const [board, progress] = [
    h("div.board"),
    h("progress", { max: TAPS_A_SITTING, value: 0, "aria-label": "Progress" }),
  ];
  const dialog = h(
    "dialog.taps",
    { "aria-label": "Tap test" },
    h(
      "div.bar",
      {},
      progress,
      button("Stop", () => dialog.close()),
    ),
    board,
  );
  const closed = new Promise((resolve) => (dialog.onclose = () => resolve(null)));
  signal.addEventListener("abort", () => dialog.close());
  document.body.append(dialog);
  dialog.showModal();
  const taps = [];
  const record = (tap) => {
    taps.push({ signal: "tap", time: Math.max(now(), (taps.at(-1)?.time ?? 0) + 1), ...tap });
    progress.value = taps.length;
  };
  const sitting = async () => {
    for (let round = 0; round < ROUNDS; round++) for (const circles of MODES) await screen(board, circles, record);
    return taps;
  };
  const result = await Promise.race([closed, sitting()]);
  await new Promise((resolve) => setTimeout(resolve, result ? 400 : 0)); // or the last tap would click what lies beneath
  dialog.remove();
  return result;
}

async function screen(board, circles, record) {
  const dpi = matchMedia("(pointer: coarse)").matches ? 160 : 96; // CSS pixels, on a phone and on a desktop
  let left = [];
  for (let done = 0; done < circles && board.isConnected;) {
    if (!left.length) board.replaceChildren(...(left = scatter(circles - done, dpi * DIAMETER_INCHES)));
    const target = left.shift();
    target.classList.add("active");
    const touch = await firstContact(board);
    if (!touch) {
      left = [];
      continue;
    }
    const box = target.getBoundingClientRect();
    record({ x: box.x + box.width / 2, y: box.y + box.height / 2, circles, dpi, ...touch });
    target.remove();
    done++;
  }
}

/** Circles at random places, wholly on the screen and apart. */
function scatter(count, diameter) {
  const margin = diameter / 2 + 8;
  const somewhere = () => [
    margin + Math.random() * (innerWidth - 2 * margin),
    BAR_PX + margin + Math.random() * (innerHeight - BAR_PX - 2 * margin),
  ];
  const centres = [];
  for (let apart = 1.2 * diameter; centres.length < count; apart *= 0.9999) {
    // on a tiny screen it gives way, and ends
    const [x, y] = somewhere();
    if (centres.every(([otherX, otherY]) => Math.hypot(x - otherX, y - otherY) > apart)) centres.push([x, y]);
  }
  const colours = COLOURS.map((colour) => [Math.random(), colour]).sort(([one], [other]) => one - other);
  return centres.map(([x, y], index) => {
    const circle = h("div.circle");
    Object.assign(circle.style, {
      left: `${x}px`,
      top: `${y}px`,
      width: `${diameter}px`,
      background: colours[index][1],
    });
    return circle;
  });
}

/** Timed from the frame that outlines the circle. Null if the page is hidden or turned, or nobody taps. */
async function firstContact(board) {
  await new Promise(requestAnimationFrame);
  const [shown, over] = [performance.now(), new AbortController()];
  board.dataset.ready = "";
  const touch = await new Promise((resolve) => {
    const timer = setTimeout(resolve, SLOWEST_MS, null);
    over.signal.onabort = () => clearTimeout(timer);
    const touched = (event) => {
      const waited = event.timeStamp - shown;
      if (!event.isPrimary || event.button || waited < 1) return;
      resolve(waited > SLOWEST_MS ? null : { xt: event.clientX, yt: event.clientY, rt: Math.round(waited) / 1000 });
    };
    board.addEventListener("pointerdown", touched, over);
    document.addEventListener("visibilitychange", () => resolve(null), over);
    addEventListener("resize", () => resolve(null), over);
  });
  over.abort();
  delete board.dataset.ready;
  return touch;
}
