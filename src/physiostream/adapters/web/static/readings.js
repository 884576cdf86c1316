// A person's newest readings, each in a few words.

import { h } from "./dom.js";
import { ago, capital, figure, plain, title, unit, whole } from "./words.js";

const signed = (value) => (value == null ? "–" : figure(-value || 0));

/** In order of interest. Each gives the value, and then its unit or a remark. */
const HEADLINES = {
  glucose_forecast: (one) => [whole(one.value), "mg/dL"],
  hsi: (one) => [one.value?.toFixed(2)],
  cortisol_index: (one) => [one.value?.toFixed(2)],
  tap_stage: (one) => [one.stage && capital(one.stage), one.value != null && `${one.value.toFixed(1)} of 10`],
  gait_variability: (one) => [one.value != null && figure(100 * one.value), "%"],
  nutrition_risk: (one) => [one.category && capital(one.category), one.value != null && `${whole(one.value)} pt`],
  appetite: (one) => [whole(one.scores.hunger), "mm hunger"],
  glucose_daily: (one) => [whole(one.value), "%"],
  meal_gi: (one) => [whole(one.value), one.glycemic_load != null && `load ${whole(one.glycemic_load)}`],
  meal_response: (one) => [whole(one.value), "mg/dL·min"],
  lab_trend: (one) => [signed(one.albumin_fall), "g/L albumin"],
};
const ORDER = Object.keys(HEADLINES);
const rank = (name) => (ORDER.includes(name) ? ORDER.indexOf(name) : ORDER.length);

export function newestReadings(person) {
  return Object.values(person.readings)
    .sort((one, other) => rank(one.name) - rank(other.name))
    .map((one) => {
      const signal = person.signals[one.name.replace(/_(forecast|pulse)$/, "")];
      const [value, remark] = HEADLINES[one.name]?.(one) ?? [figure(one.value), unit(signal?.unit)];
      return h(
        "div.reading",
        {},
        h("span.name", {}, title(one.name)),
        h("span.value", {}, value || "–", value && value !== "–" && remark && h("small", {}, ` ${remark}`)),
        h(
          "span.age",
          {},
          ago(one.until ?? one.time, person.now),
          one.quality !== "ok" && h("span.quality", {}, plain(one.quality)),
        ),
      );
    });
}

/** The names and streams of a person's worn sensors, the least complete first. */
export function worn(person) {
  const streams = Object.entries(person.signals).filter(([, stream]) => stream.completeness != null);
  return streams.sort(([, one], [, other]) => one.completeness - other.completeness);
}
