// The marks that uPlot does not draw, in the theme's colours.

export const DARK = matchMedia("(prefers-color-scheme: dark)");
export const FONT = "11px system-ui, sans-serif";

const inks = {}; // asking for a style makes the browser lay the page out
export const ink = (name) =>
  (inks[[name, DARK.matches]] ??= getComputedStyle(document.body).getPropertyValue(`--${name}`));

/** Draws inside the plot's frame, by time and value. The caller restores the canvas. */
export class Pen {
  constructor(plot) {
    Object.assign(this, plot.bbox, { ctx: plot.ctx, px: devicePixelRatio });
    [this.x, this.y] = ["x", "y"].map((scale) => (value) => plot.valToPos(value, scale, true));
    this.ctx.save();
    this.ctx.beginPath();
    this.ctx.rect(this.left, 0, this.width, this.top + this.height);
    this.ctx.clip();
    Object.assign(this.ctx, {
      font: FONT.replace("11", 11 * this.px),
      textAlign: "left",
      textBaseline: "top",
      lineWidth: this.px,
    });
  }

  shade(from, to, colour, label = "") {
    const left = Math.max(this.x(from), this.left);
    this.ctx.fillStyle = colour;
    this.ctx.fillRect(left, this.top, this.x(to) - left, this.height);
    if (this.x(to) - left > this.ctx.measureText(label).width + 8 * this.px) this.label(left, label, ink("muted"));
  }

  label(left, text, colour) {
    this.ctx.fillStyle = colour;
    this.ctx.fillText(text, left + 5 * this.px, this.top + 4 * this.px);
  }

  level(value) {
    this.ctx.fillStyle = ink("guide");
    this.ctx.fillRect(this.left, Math.round(this.y(value)), this.width, this.px);
  }

  whisker(time, low, high, colour, label = "") {
    this.ctx.fillStyle = colour;
    this.ctx.fillRect(this.x(time) - this.px, this.y(high), 2 * this.px, this.y(low) - this.y(high));
    this.label(this.x(time), label, colour);
  }

  pointer(time, colour, side) {
    const [x, size] = [this.x(time), 4 * this.px];
    const [base, tip] =
      side === "top" ? [this.top - 2 * size, this.top] : [this.top + this.height, this.top + this.height - 2 * size];
    this.ctx.fillStyle = colour;
    this.ctx.fill(new Path2D(`M${x - size} ${base}H${x + size}L${x} ${tip}Z`));
  }
}
