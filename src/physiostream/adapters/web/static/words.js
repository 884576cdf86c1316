// Numbers, times and the engine's names, as people read them.

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

const NAMES = {
  hsi: "Satiety index",
  glp1: "GLP-1",
  cck: "CCK",
  pyy: "PYY",
  meal_gi: "Meal GI",
  glucose_daily: "Time in range",
  fat_free_mass: "Fat-free mass",
  hemoglobin: "Haemoglobin",
  stride: "Stride time",
};
const UNITS = { "m[IU]/L": "mIU/L", "10*9/L": "10⁹/L" };

export const plain = (name) => name.replaceAll("_", " ");
export const unit = (code) => UNITS[code] ?? code ?? "";
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function title(name) {
  const own = name.replace(/_forecast$/, "");
  return NAMES[own] ?? capital(plain(own));
}

const DECIMALS = [0, 1, 2, 3].map(
  (maximumFractionDigits) => new Intl.NumberFormat(undefined, { maximumFractionDigits }),
);

export function figure(value) {
  if (value == null) return "–";
  const size = Math.abs(value);
  return DECIMALS[size >= 100 ? 0 : size >= 10 ? 1 : size >= 0.1 ? 2 : 3].format(value);
}

export const whole = (value) => (value == null ? "–" : DECIMALS[0].format(value));
export const percent = (share) => `${Math.round(100 * share)}%`;
export const plural = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export function ago(time, now) {
  const age = new Date(now) - new Date(time);
  if (age < MINUTE) return "now";
  const [size, name] = age < HOUR ? [MINUTE, "min"] : age < 2 * DAY ? [HOUR, "h"] : [DAY, "d"];
  return `${Math.floor(age / size)} ${name} ago`;
}

const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const DATE = { day: "numeric", month: "short" };
const STYLES = {
  clock: CLOCK,
  seconds: { ...CLOCK, second: "2-digit" },
  date: DATE,
  year: { ...DATE, year: "numeric" },
  moment: { ...DATE, ...CLOCK },
  full: { ...DATE, year: "numeric", ...CLOCK },
  zoned: { ...DATE, ...CLOCK, timeZoneName: "short" },
};
const formats = new Map();

/** UTC stands in where the person has no zone, or one that this browser does not know. */
export function knownZone(zone) {
  try {
    return zone && new Intl.DateTimeFormat("en", { timeZone: zone }) ? zone : "UTC";
  } catch {
    return "UTC";
  }
}

export function when(time, zone, style = "moment") {
  const key = `${zone} ${style}`;
  if (!formats.has(key))
    formats.set(key, new Intl.DateTimeFormat(undefined, { timeZone: knownZone(zone), ...STYLES[style] }));
  return formats.get(key).format(new Date(time));
}

/** An alert's message, with the times in it moved to the person's zone. */
export const localised = (message, zone) => message.replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, (time) => when(time, zone));
