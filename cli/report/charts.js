// Axes, formats, and the two small charts. Times are in milliseconds.

const byId = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const count = (number) => number.toLocaleString("en");

// Children that are strings become text, and never markup.
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function swatch(name) {
  const mark = element("i");
  mark.style.background = `var(--${name}, var(--idle))`;
  return mark;
}

function span(time) {
  const units = [["d", 864e5], ["h", 36e5], ["m", 6e4], ["s", 1e3]];
  const at = units.findIndex(([, size]) => time >= size);
  if (at < 0) return time ? `${+time.toFixed(1)}ms` : "0";
  if (at === 3) return `${+(time / 1e3).toFixed(time < 1e4 ? 2 : 1)}s`;
  const [[large, size], [small, part]] = [units[at], units[at + 1]];
  const rest = Math.floor((time % size) / part);
  return `${Math.floor(time / size)}${large}${rest ? rest + small : ""}`;
}

// The least of 1, 2, 5, 10, 20... that is at least `least`.
function roundUp(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return power * [1, 2, 5, 10].find((factor) => power * factor >= least);
}

function roundUpTime(least) {
  const steps = [15e3, 3e4, 6e4, 12e4, 3e5, 6e5, 9e5, 18e5, 36e5, 72e5, 108e5, 216e5, 432e5];
  if (least <= 1e4) return roundUp(least);
  return steps.find((step) => step >= least) ?? roundUp(least / 864e5) * 864e5;
}

// A cleared canvas at the screen's resolution, and the box in it that holds the data.
function plot(id, height, left) {
  const canvas = byId(id), scale = devicePixelRatio;
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [canvas.clientWidth * scale, height * scale];
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  pen.font = "11px system-ui, sans-serif";
  return { pen, left, top: 8, right: canvas.clientWidth - 14, bottom: height - 20 };
}

// Returns the function from a time to its x.
function timeAxis({ pen, left, top, right, bottom }, from, to) {
  const x = (time) => left + ((time - from) / (to - from)) * (right - left);
  const step = roundUpTime(((to - from) * 64) / (right - left));
  [pen.textAlign, pen.textBaseline] = ["center", "top"];
  for (let time = Math.ceil(from / step) * step; time <= to; time += step) {
    pen.fillStyle = colour("line");
    pen.fillRect(Math.round(x(time)), top, 1, bottom - top);
    pen.fillStyle = colour("soft");
    pen.fillText(span(time) + (step < 1e3 && time >= 6e4 ? `.${String(time % 1e3).padStart(3, "0")}` : ""), x(time), bottom + 6);
  }
  return x;
}

// Returns the function from a count to its y.
function countAxis({ pen, left, top, right, bottom }, most) {
  const step = roundUp(most / 4), highest = Math.max(step, Math.ceil(most / step) * step);
  const y = (value) => bottom - (value / highest) * (bottom - top);
  [pen.textAlign, pen.textBaseline] = ["right", "middle"];
  for (let value = 0; value <= highest; value += step) {
    pen.fillStyle = colour("line");
    pen.fillRect(left, Math.round(y(value)), right - left, 1);
    pen.fillStyle = colour("soft");
    pen.fillText(count(value), left - 6, y(value));
  }
  return y;
}

// `finishes` are in order.
function drawCompletion(finishes, total, end) {
  const box = plot("completion", 170, 52), { pen } = box;
  const x = timeAxis(box, 0, end), y = countAxis(box, total);
  const stride = Math.ceil(finishes.length / 2000);
  pen.beginPath();
  pen.moveTo(x(0), y(0));
  for (let done = 0; done < finishes.length; done += stride) {
    pen.lineTo(x(finishes[done]), y(done));
    pen.lineTo(x(finishes[done]), y(Math.min(done + stride, finishes.length)));
  }
  pen.lineTo(x(end), y(finishes.length));
  [pen.strokeStyle, pen.fillStyle, pen.lineWidth] = [colour("done"), colour("done"), 2];
  pen.stroke();
  pen.lineTo(x(end), y(0));
  pen.globalAlpha = 0.15;
  pen.fill();
}

// `durations` are in order. The slowest hundredth shares the last bar.
function drawDurations(durations) {
  const box = plot("durations", 170, 52), bars = new Array(32).fill(0);
  const longest = Math.max(durations[Math.floor(durations.length * 0.99)] ?? 0, 1) * 1.1;
  for (const took of durations) bars[Math.min(Math.floor((took / longest) * 32), 31)] += 1;
  const x = timeAxis(box, 0, longest), y = countAxis(box, Math.max(...bars));
  const width = (box.right - box.left) / 32;
  box.pen.fillStyle = colour("done");
  bars.forEach((height, at) => box.pen.fillRect(x((at * longest) / 32), y(height), width - 1, y(0) - y(height)));
}

// Each part is a colour, a label and a number of hours.
function showHours(parts) {
  const total = parts.reduce((sum, [, , hours]) => sum + hours, 0), bar = element("div");
  bar.className = "share";
  const rows = parts.filter(([, , hours]) => hours > 0).map(([name, label, hours]) => {
    const piece = element("div");
    piece.style.cssText = `flex: ${hours / total}; background: var(--${name})`;
    bar.append(piece);
    const amount = total < 1 ? span(hours * 36e5) : `${hours.toFixed(1)} h`;
    const row = element("div", swatch(name), label, element("b", amount), element("small", `${((100 * hours) / total).toFixed(1)}%`));
    row.className = "part";
    return row;
  });
  byId("hours").replaceChildren(bar, ...rows);
}
