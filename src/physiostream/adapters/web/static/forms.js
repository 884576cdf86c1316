import { button, field, h, remember, render, routeQuery, select } from "./dom.js";
import { explain, get, post } from "./server.js";
import { TAPS_A_SITTING, tapTest } from "./taps.js";
import { MINUTE } from "./words.js";

const SCALES = {
  hunger: ["How hungry are you?", "Not at all", "Extremely"],
  fullness: ["How full are you?", "Not at all", "Extremely"],
  satiety: ["How satisfied are you?", "Not at all", "Completely"],
  desire_to_eat: ["How strong is your desire to eat?", "Very weak", "Very strong"],
};
const EATEN = [
  [0, "Just now"],
  ...[15, 30, 45].map((one) => [one, `${one} min ago`]),
  ...[1, 1.5, 2, 3, 4, 6].map((one) => [60 * one, `${one} h ago`]),
];
const NUTRIENTS = { carb_g: "Carbohydrate, g", protein_g: "Protein, g", fat_g: "Fat, g", fibre_g: "Fibre, g" };

export function formsView({ session, signal }) {
  const { participant } = session;
  const id = h("input", {
    value: routeQuery().get("subject") ?? "me",
    required: true,
    pattern: "[A-Za-z0-9][A-Za-z0-9_\\-]{0,63}",
    title: "Up to 64 letters, digits, - and _",
    autocapitalize: "none",
    oninput: () => remember({ subject: id.value }),
  });
  const sender = {
    isStaff: !participant,
    subject: () => participant ?? (id.reportValidity() ? id.value : null),
    now: () => Date.now() + session.clockOffset, // the server's, since a phone's clock may be wrong
  };
  const whose = participant
    ? h("p.muted", {}, `For ${participant}`)
    : field("Subject: a new id starts a new person", id);
  const heading = h("h1", {}, participant ? "Your forms" : "Forms");
  return h("div.stack.narrow", {}, heading, whose, tapCard(sender, signal), appetiteForm(sender), mealForm(sender));
}

/** Says in `outcome` how it went. Trying again sends the very same samples, so none is stored twice. */
async function send(sender, subject, samples, outcome, thanks = async () => "Saved. Thank you.") {
  render(outcome, "Sending…");
  try {
    const profile = sender.isStaff ? await firstProfile(subject, samples[0].time) : [];
    await post(`subjects/${subject}/samples`, [...profile, ...samples]);
    const charts = sender.isStaff && [" ", h("a", { href: `#/subjects/${subject}` }, "See the charts")];
    render(outcome, h("span.saved", {}, await thanks()), charts);
  } catch (error) {
    const again = error.status !== 422 && button("Try again", () => send(sender, subject, samples, outcome, thanks));
    outcome.replaceChildren(h("span.problem", {}, `Not saved: ${explain(error)}. `, again));
    return error.status !== 422;
  }
  return true;
}

/** Somebody new is taken to live where this browser is. */
async function firstProfile(subject, time) {
  const isNew = await get(`subjects/${subject}`).then(
    () => false,
    (error) => error.status === 404,
  );
  return isNew ? [{ signal: "profile", time, timezone: Intl.DateTimeFormat().resolvedOptions().timeZone }] : [];
}

function tapCard(sender, signal) {
  const outcome = h("p", { role: "status" });
  async function start() {
    const subject = sender.subject();
    const taps = subject && (await tapTest(sender.now, signal));
    if (!taps) return;
    // A stage is for the study team to explain, so a participant's link does not show it.
    await send(sender, subject, taps, outcome, sender.isStaff ? () => stage(subject, taps.at(-1).time) : undefined);
  }
  const advice = `Touch the centre of the circle with the black outline, as quickly and exactly as you can. Use one finger, and the same phone each day. There are ${TAPS_A_SITTING} taps.`;
  return h(
    "section.card.stack",
    {},
    h("h2", {}, "Tap test"),
    h("p", {}, advice),
    button("Start the tap test", start, { class: "primary" }),
    outcome,
  );
}

async function stage(subject, time) {
  const [reading] = (await get(`subjects/${subject}/readings`, { name: "tap_stage", start: time, end: time })).items;
  return reading?.stage
    ? `Saved. Tap stage: ${reading.stage} (${reading.value.toFixed(1)} of 10). It describes tapping, and is not a diagnosis.`
    : "Saved.";
}

/** `samples()` gives what to send, or a reason why there is nothing. The form clears once that is in safe hands. */
function form(sender, name, fields, samples, clear) {
  const [outcome, submit] = [h("p", { role: "status" }), h("button.primary", {}, `Save ${name.toLowerCase()}`)];
  async function onsubmit(event) {
    event.preventDefault();
    const [subject, made] = [sender.subject(), samples()];
    if (!subject) return;
    if (typeof made === "string") return render(outcome, h("span.problem", {}, made));
    submit.disabled = true;
    if (await send(sender, subject, made, outcome)) (event.target.reset(), clear());
    submit.disabled = false;
  }
  return h("form.card.stack", { onsubmit }, h("h2", {}, name), fields, submit, outcome);
}

function appetiteForm(sender) {
  // A scale shows no mark until it is touched: a starting mark would steer the answer, or be sent as one.
  const touched = (event) => event.target.classList.add("set");
  const sliders = Object.keys(SCALES).map((name) =>
    h("input", { type: "range", name, min: 0, max: 100, oninput: touched, onpointerup: touched }),
  );
  const fields = sliders.map((slider) => {
    const [question, least, most] = SCALES[slider.name];
    return h("div", {}, field(question, slider), h("div.ends", {}, h("span", {}, least), h("span", {}, most)));
  });
  const samples = () => {
    const [time, answered] = [sender.now(), sliders.filter((slider) => slider.matches(".set"))];
    return answered.length
      ? answered.map(({ name, valueAsNumber }) => ({ signal: name, time, value: valueAsNumber, unit: "mm" }))
      : "Touch a line to mark your answer.";
  };
  return form(sender, "Appetite", fields, samples, () => sliders.forEach((slider) => slider.classList.remove("set")));
}

const amount = (name, max, required = false) =>
  h("input", { type: "number", name, min: 0, max, step: "any", inputmode: "decimal", required });
const numberIn = (input) => (input.value === "" ? undefined : input.valueAsNumber);

function mealForm(sender) {
  const [eaten, energy, foods] = [select(EATEN, 0), amount("energy_kcal", 20_000), h("div.stack")];
  const add = () => foods.appendChild(foodFields()).elements.name.focus();
  const fields = [
    h("div.pair", {}, field("Started", eaten), field("Energy, kcal (optional)", energy)),
    foods,
    button("Add a food, to get its glycemic load", add),
  ];
  const samples = () => [
    {
      signal: "meal",
      time: sender.now() - eaten.value * MINUTE,
      energy_kcal: numberIn(energy),
      foods: [...foods.children].map(food),
    },
  ];
  return form(sender, "Meal", fields, samples, () => foods.replaceChildren());
}

function foodFields() {
  const nutrients = Object.entries(NUTRIENTS).map(([name, label]) =>
    field(label, amount(name, 100, name === "carb_g")),
  );
  const fields = h(
    "fieldset.stack",
    { "aria-label": "A food" },
    h(
      "div.pair",
      {},
      field("Food", h("input", { name: "name", maxlength: 500 })),
      field("Amount eaten, g", amount("grams", 10_000, true)),
    ),
    h(
      "p.age",
      {},
      "In 100 g, from the label. Carbohydrate is without fibre. Give all four, or carbohydrate and the GI.",
    ),
    h(
      "div.pair",
      {},
      nutrients,
      field("GI, if known", amount("gi", 150)),
      button("Remove", () => fields.remove()),
    ),
  );
  return fields;
}

function food({ elements }) {
  const per100g = Object.fromEntries(Object.keys(NUTRIENTS).map((name) => [name, numberIn(elements[name])]));
  return {
    name: elements.name.value || undefined,
    grams: numberIn(elements.grams),
    gi: numberIn(elements.gi),
    per_100g: per100g,
  };
}
