// The timeline: a lane for each GPU, split into rows where attempts shared it.

class Timeline {
  // `attempts` are in the order of their starts.
  constructor(attempts, end, onPick) {
    const lanes = new Map();
    for (const attempt of attempts) {
      if (!lanes.has(attempt.lane)) lanes.set(attempt.lane, { name: attempt.lane, ends: [], attempts: [] });
      const lane = lanes.get(attempt.lane);
      // Starts and ends come from two clocks, so a slight overlap is none.
      const slack = Math.min(attempt.took / 4, 500) + 1;
      const free = lane.ends.findIndex((last) => last <= attempt.start + slack);
      attempt.row = free < 0 ? lane.ends.length : free;
      lane.ends[attempt.row] = attempt.start + attempt.took;
      lane.attempts.push(attempt);
    }
    this.lanes = [...lanes.values()].sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
    const isShared = this.lanes.some((lane) => lane.ends.length > 1);
    this.pitch = Math.max(2, Math.min(isShared ? 48 : 28, Math.floor(720 / Math.max(this.lanes.length, 1))));
    [this.from, this.to, this.end] = [0, end, end];
    this.listen(byId("timeline"), onPick);
  }

  draw(chosen) {
    const names = byId("timeline").clientWidth < 600 ? 84 : 130;
    const box = plot("timeline", Math.max(this.lanes.length, 1) * this.pitch + 28, names), { pen } = box;
    const x = timeAxis(box, this.from, this.to), gap = this.pitch > 10 ? 5 : 0.5;
    const colours = Object.fromEntries(["done", "continued", "evicted", "failed", "running", "ink", "soft"].map((it) => [it, colour(it)]));
    this.box = box;
    [pen.textAlign, pen.textBaseline, pen.fillStyle] = ["right", "middle", colours.soft];
    if (!this.lanes.length) pen.fillText("Nothing has run yet", names - 8, box.top + this.pitch / 2);
    this.lanes.forEach((lane, at) => {
      const top = box.top + at * this.pitch + gap, height = (this.pitch - gap) / lane.ends.length;
      const name = lane.name.length > 22 ? `${lane.name.slice(0, 21)}…` : lane.name;
      pen.fillStyle = colours.soft;
      if (at % Math.ceil(12 / this.pitch) === 0) pen.fillText(name, names - 8, top + (this.pitch - gap) / 2, names - 10);
      const shown = lane.attempts.filter((it) => it.start <= this.to && it.start + it.took >= this.from);
      // Trouble goes on top, where a thousand successes cannot hide it.
      for (const verdicts of [["done", "continued", "running"], ["evicted", "failed"]]) {
        const painted = [];
        for (const attempt of shown.filter((it) => verdicts.includes(it.verdict))) {
          const left = Math.max(x(attempt.start), box.left), right = Math.min(x(attempt.start + attempt.took), box.right);
          if (right <= painted[attempt.row]) continue;
          const y = top + attempt.row * height, width = Math.max(right - left - (right - left > 3 ? 1 : 0), 1);
          painted[attempt.row] = left + width;
          pen.fillStyle = colours[attempt.verdict];
          // Between two pixels, a short attempt would be too faint to see.
          pen.fillRect(Math.floor(left), y, width, height - (height > 4 ? 1 : 0));
          if (attempt.verdict === "evicted" && gap > 1 && right < box.right + 1) {
            pen.fillStyle = colours.ink;
            pen.fill(new Path2D(`M${right - 4.5} ${y - 4}h8l-4 6z`));
          }
        }
      }
    });
    if (chosen) {
      [pen.fillStyle, pen.globalAlpha] = [colours.running, 0.2];
      pen.fillRect(x(chosen[0]), box.top, x(chosen[1]) - x(chosen[0]), box.bottom - box.top);
    }
  }

  timeAt({ offsetX }) {
    const share = (offsetX - this.box.left) / (this.box.right - this.box.left);
    return this.from + Math.min(Math.max(share, 0), 1) * (this.to - this.from);
  }

  attemptAt(event) {
    const place = (event.offsetY - this.box.top) / this.pitch, lane = this.lanes[Math.floor(place)];
    if (!lane || event.offsetX < this.box.left) return undefined;
    const row = Math.floor((place % 1) * lane.ends.length), time = this.timeAt(event);
    const pixel = (this.to - this.from) / (this.box.right - this.box.left);
    return lane.attempts.find((it) => it.row === row && it.start - pixel <= time && time <= it.start + it.took + pixel);
  }

  listen(canvas, onPick) {
    const tip = byId("tip");
    let pressed;
    canvas.onpointerdown = (event) => {
      pressed = { x: event.offsetX, time: this.timeAt(event) };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      const attempt = pressed ? undefined : this.attemptAt(event);
      if (pressed) this.draw([pressed.time, this.timeAt(event)]);
      tip.hidden = !attempt;
      if (!attempt) return;
      const { task, number, lane, took, ending } = attempt;
      tip.textContent = `${task.id}  ${task.input}\nattempt ${number} on ${lane}, ${span(took)}\n${ending}`;
      tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
      tip.style.top = `${event.clientY + 16}px`;
    };
    canvas.onpointerup = (event) => {
      if (!pressed) return;
      const [from, to] = [pressed.time, this.timeAt(event)].sort((a, b) => a - b), attempt = this.attemptAt(event);
      if (Math.abs(event.offsetX - pressed.x) > 4) [this.from, this.to] = [from, Math.max(to, from + 10)];
      else if (attempt) onPick(attempt.task);
      pressed = undefined;
      this.draw();
    };
    canvas.onpointerleave = canvas.onpointercancel = () => ([tip.hidden, pressed] = [true, undefined]);
    canvas.ondblclick = () => {
      [this.from, this.to] = [0, this.end];
      this.draw();
    };
  }
}
