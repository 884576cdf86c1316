// Which charts a person gets, and what each one shows. A panel is data: `chart.js` draws it.
// One with nothing to draw is left out, unless it has an `excuse` to show.

import { button, h } from "./dom.js";
import { DAY, MINUTE, figure, percent, plain, plural, title, unit, when, whole } from "./words.js";

const SCALES = { hunger: "orange", fullness: "teal", satiety: "blue", desire_to_eat: "violet" };
const FORECASTS = ["glucose", "insulin", "glp1", "cck", "pyy", "ghrelin"];
const LABS = ["weight", "albumin", "hemoglobin", "platelets", "lymphocytes", "fat_free_mass"];
const SHOWN_ELSEWHERE = ["height", "stride", "lab_trend"];
const MEALS_LISTED = 6;
const SITTING_GAP_MS = 30 * MINUTE;

/** `shape` is "line", "dots", "joined" (dots on a line), "steps" or "stems". */
function layer(label, shape, colour, series, column = "value", more = {}) {
  return (
    series && { label, shape, colour, x: series.time, y: series.columns[column], quality: series.quality, ...more }
  );
}

const band = (series, prefix = "") => ({ low: series.columns[`${prefix}low`], high: series.columns[`${prefix}high`] });

export function panelsOf(person, data, view) {
  const { samples, readings } = data;
  const meals = readings.meal_gi?.time ?? [];
  const known = [
    ...pulsatile("leptin", "hsi", data),
    ...pulsatile("cortisol", "cortisol_index", data),
    forecast("glucose", data, person, view, meals),
    readings.meal_gi && mealResponses(readings, view),
    readings.appetite && appetite(data, meals),
    ...FORECASTS.slice(1).map((signal) => forecast(signal, data, person, view, meals)),
    readings.glucose_daily && glucoseDays(readings.glucose_daily),
    readings.tap_stage && taps(readings.tap_stage, view),
    readings.gait_variability && gait(readings.gait_variability, view),
    readings.nutrition_risk && nutrition(readings.nutrition_risk, person.readings.nutrition_risk),
    ...LABS.map((name) => samples[name] && simple(name, samples[name], name === "weight" ? [] : ["lab_trend"])),
  ].filter(Boolean);
  const covered = new Set([...SHOWN_ELSEWHERE, ...known.flatMap((panel) => panel.sources)]);
  const others = Object.entries({ ...samples, ...readings }).filter(
    ([name, series]) => !covered.has(name) && series.columns.value,
  );
  return [...known, ...others.map(([name, series]) => simple(name, series))];
}

function simple(name, series, related = []) {
  const layers = [layer(series.quality ? "Value" : "Measured", "joined", "teal", series)];
  return { title: title(name), unit: unit(series.unit), sources: [name, ...related], layers, isSmall: true };
}

function pulsatile(hormone, indexName, { samples, readings }) {
  const [level, index, pulses] = [samples[hormone], readings[indexName], readings[`${hormone}_pulse`]];
  if (!level || !index) return [];
  const excuse = index.quality && `No estimate here: ${plain(index.quality.at(-1))}.`;
  const none = { time: [], columns: { value: [] } };
  return [
    {
      title: title(hormone),
      unit: unit(level.unit),
      sources: [hormone, `${hormone}_pulse`],
      layers: [layer("Pulse size", "stems", "orange", pulses ?? none), layer("Measured", "line", "teal", level)],
      covers: [0],
    },
    {
      title: `${title(hormone)} drive`,
      unit: "hidden state",
      sources: [],
      layers: [
        layer("State and interval", "line", "blue", index, "state", band(index)),
        layer("Own median", "line", "grey", index, "median", { isDashed: true }),
      ],
      quality: index,
      excuse,
      isSmall: true,
    },
    {
      title: title(indexName),
      unit: indexName === "hsi" ? "HSI, 0 to 1" : "0 to 1",
      sources: [indexName],
      layers: [layer("Index", "line", "violet", index)],
      limits: [0, 1],
      quality: index,
      excuse,
      isSmall: true,
    },
  ];
}

/** Each forecast is drawn at the time that it was for, so that it lies on what then happened. */
function forecast(signal, { samples, readings }, person, view, meals) {
  const [made, newest] = [readings[`${signal}_forecast`], person.readings[`${signal}_forecast`]];
  if (!samples[signal] || !made || !newest) return null;
  const index = Math.max(
    made.horizons.findIndex((one) => one.minutes === view.horizon),
    0,
  );
  const { minutes } = made.horizons[index];
  const isWorn = signal === "glucose";
  const past = { ...band(made, `points.${index}.`), x: made.time.map((time) => time + minutes * MINUTE) };
  const fan = [{ minutes: 0, value: newest.value, low: newest.value, high: newest.value }, ...newest.points];
  const [x, y, low, high] = ["minutes", "value", "low", "high"].map((key) => fan.map((point) => point[key]));
  const ahead = {
    x: x.map((later) => Date.parse(newest.time) + later * MINUTE),
    y,
    low,
    high,
    isDashed: true,
    isWhole: true,
  };
  const choices = made.horizons.map((one) =>
    button(`${one.minutes} min`, () => view.choose(one.minutes), { "aria-pressed": String(one.minutes === minutes) }),
  );
  return {
    title: title(signal),
    unit: unit(made.unit),
    sources: [signal, `${signal}_forecast`],
    layers: [
      layer("Measured", isWorn ? "line" : "dots", "teal", samples[signal]),
      layer(`Forecast ${minutes} min before, 90% interval`, "line", "orange", made, `points.${index}.value`, {
        ...past,
        isThin: true,
      }),
      { label: `In ${fan.at(-1).minutes} min`, shape: "line", colour: "violet", ...ahead },
    ],
    guides: isWorn ? [70, 180] : [],
    quality: made,
    meals,
    isSmall: !isWorn,
    below: h(
      "div.verdict",
      {},
      h("div.group", { role: "group", "aria-label": "Horizon" }, choices),
      verdict(made.horizons[index], made.unit),
    ),
  };
}

function verdict(horizon, code) {
  if (!horizon.judged) return "No trusted forecast has met its outcome here.";
  const errors = `${figure(horizon.mean_error)} ${unit(code)} (assuming no change: ${figure(horizon.mean_error_if_unchanged)})`;
  return `Over ${plural(horizon.judged, "forecast")}, the mean error was ${errors}, and ${percent(horizon.within_interval)} fell in the interval.`;
}

function appetite({ samples, readings }, meals) {
  const scales = Object.entries(SCALES);
  return {
    title: "Appetite",
    unit: "mm; lines are estimates, dots are ratings",
    sources: ["appetite", ...Object.keys(SCALES)],
    layers: [
      ...scales.map(([name, colour]) => layer(title(name), "line", colour, readings.appetite, `scores.${name}`)),
      ...scales.map(([name, colour]) => layer(null, "dots", colour, samples[name])),
    ],
    limits: [0, 100],
    meals,
  };
}

function mealResponses({ meal_gi: meals, meal_response: responses }, { zone, range }) {
  const indexes = [...meals.time.keys()].filter(
    (index) => meals.time[index] >= range.start && meals.time[index] <= range.end,
  );
  const rows = indexes
    .slice(-MEALS_LISTED)
    .reverse()
    .map((index) => {
      const at = responses?.time.indexOf(meals.time[index]) ?? -1;
      const own = ["energy_kcal", "carb_g", "value", "glycemic_load", "expected_response.value"].map(
        (name) => meals.columns[name][index],
      );
      const measured = ["value", "peak"].map((name) => responses?.columns[name][at]);
      const notes = [meals.quality[index], responses?.quality?.[at]].filter((quality) => quality && quality !== "ok");
      const cells = [...own, ...measured].map((value) => h("td", {}, whole(value)));
      return h(
        "tr",
        {},
        h("th", { scope: "row" }, when(meals.time[index], zone)),
        cells,
        h("td.muted", {}, notes.map(plain).join(", ")),
      );
    });
  const head = ["Meal", "kcal", "Carbs, g", "GI", "Load", "Expected", "Response", "Peak, mg/dL", "Note"].map((name) =>
    h("th", { scope: "col" }, name),
  );
  return {
    title: "Meals and responses",
    unit: "2-hour glucose area, mg/dL·min",
    sources: ["meal", "meal_gi", "meal_response"],
    layers: [
      layer("Expected", "dots", "blue", meals, "expected_response.value", band(meals, "expected_response.")),
      layer("Measured", "dots", "orange", responses),
    ],
    covers: [0],
    excuse: rows.length > 0 && "A response needs glucose, and an expected one needs the meal's foods.",
    meals: meals.time,
    isSmall: true,
    below: rows.length > 0 && h("table.figures", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows)),
  };
}

function glucoseDays(days) {
  const noon = { x: days.time.map((time) => time + DAY / 2) };
  return {
    title: "Time in range",
    unit: "% of each day",
    sources: ["glucose_daily"],
    layers: [
      layer("70–180 mg/dL", "joined", "teal", days, "value", noon),
      layer("Above", "joined", "orange", days, "above_180", noon),
      layer("Below", "joined", "violet", days, "below_70", noon),
    ],
    limits: [0, 100],
    isSmall: true,
  };
}

/** The readings that passed warm-up. Seen from afar, the last one of each sitting or walk stands for it. */
function trusted(series, { range }, scale = 1) {
  const pause = range.end - range.start > DAY ? SITTING_GAP_MS : 0;
  const good = [...series.time.keys()].filter((index) => series.quality[index] === "ok");
  const kept = good.filter((index, i) => !(series.time[good[i + 1]] - series.time[index] < pause));
  const pick = (values) => kept.map((index) => values[index]);
  const scaled = Object.entries(series.columns).map(([name, values]) => [
    name,
    pick(values).map((value) => value && value * scale),
  ]);
  return { time: pick(series.time), columns: Object.fromEntries(scaled) };
}

function taps(all, view) {
  const series = trusted(all, view);
  const remarks = series.columns.stage.map((index) => all.options.stage[index]);
  return {
    title: "Tap stage",
    unit: "tap performance, 0 to 10",
    sources: ["tap", "tap_stage"],
    layers: [
      layer("Each tap's score", "dots", "grey", all, "score", { isThin: true, quality: null }),
      layer("Stage", "joined", "teal", series, "value", { remarks }),
      layer("Usual score", "steps", "blue", series, "baseline", { isDashed: true }),
    ],
    limits: [0, 10],
  };
}

function gait(all, view) {
  const series = trusted(all, view, 100);
  return {
    title: "Gait variability",
    unit: "% of stride time",
    sources: ["stride", "gait_variability"],
    layers: [
      layer("Variability", "joined", "teal", series),
      layer("Usual", "steps", "blue", series, "baseline", { isDashed: true }),
    ],
    covers: [0],
    excuse: all.time.length > 0 && "Warming up: no walk here has enough strides yet.",
  };
}

function nutrition(series, newest) {
  const remarks = series.columns.category.map((index) => series.options.category[index]);
  const { one_month: month, six_months: halfYear } = newest.weight_loss;
  const met = Object.keys(newest.glim).filter((name) => newest.glim[name]);
  const facts = [
    newest.bmi != null && `BMI ${figure(newest.bmi)}`,
    month != null && `weight lost in a month ${month.toFixed(1)}%`,
    halfYear != null && `in up to six months ${halfYear.toFixed(1)}%`,
    met.length && `GLIM criteria met: ${met.map(plain).join(", ")}`,
    newest.missing?.length && `not yet known: ${newest.missing.map(plain).join(", ")}`,
  ].filter(Boolean);
  return {
    title: "Nutrition risk",
    unit: "PG-SGA points; medium from 4, high from 9",
    sources: ["nutrition_risk", "nutrition_survey"],
    layers: [layer("Points", "steps", "orange", series, "value", { remarks })],
    guides: [4, 9],
    covers: [0, 10],
    below: facts.length > 0 && h("div.verdict", {}, `Newest: ${facts.join(" · ")}`),
  };
}
