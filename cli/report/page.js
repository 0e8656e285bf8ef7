// Unpacks the data that mod.rs wrote, and fills the page.

const data = JSON.parse(byId("data").textContent), { words, counts, status } = data;
const tasks = data.tasks.map(([batch, number, input, state, attempts, evictions, note], order) => (
  { id: `${words[batch]}/${number}`, order, input, state: words[state], attempts, evictions, note, took: 0 }
));
const origin = data.attempts.reduce((first, attempt) => Math.min(first, attempt[3]), Infinity);
const attempts = data.attempts.map(([task, number, lane, start, took, verdict, ending]) => (
  { task: tasks[task], number, lane: words[lane], start: start - origin, took, verdict: words[verdict], ending: words[ending] }
));
// An attempt on several GPUs is listed for each, one after the other.
const distinct = attempts.filter((it, at) => it.task !== attempts[at - 1]?.task || it.number !== attempts[at - 1].number);
for (const { task, start, took, verdict } of distinct) {
  task.took += took;
  if (verdict === "done") task.finish = start + took;
}
attempts.sort((a, b) => a.start - b.start);
const ascending = (numbers) => Float64Array.from(numbers).sort();
const end = attempts.reduce((last, it) => Math.max(last, it.start + it.took), 1);
const finishes = ascending(tasks.filter((it) => it.state === "done" && "finish" in it).map((it) => it.finish));
const durations = ascending(distinct.filter((it) => ["done", "continued"].includes(it.verdict)).map((it) => it.took));
const total = Object.values(counts).reduce((sum, part) => sum + part, 0), hours = status.gpu_hours;

function showSummary() {
  const others = ["running", "waiting", "failed", "cancelled"].filter((state) => counts[state]);
  byId("headline").textContent = [`${count(counts.done)} of ${count(total)} tasks done`, ...others.map((it) => `${count(counts[it])} ${it}`)].join(", ");
  const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  byId("subtitle").textContent = `${data.pool.split("/").pop()} · ${attempts.length ? `started ${when(origin)} · ` : ""}as of ${when(data.made)}`;
  byId("subtitle").title = data.pool;
  const figures = [
    ["Elapsed", attempts.length ? span(end) : "–"],
    ["GPUs used", count(new Set(attempts.map((it) => it.lane).filter((it) => !it.endsWith(" CPU"))).size)],
    ["Evictions", count(tasks.reduce((sum, task) => sum + task.evictions, 0))],
    ["Failed attempts", count(distinct.filter((it) => it.verdict === "failed").length)],
  ];
  if (data.saves.count) figures.push(["Saves", `${count(data.saves.count)} in ${span(data.saves.paused)}`]);
  if (data.saves.restores) figures.push(["Restores", `${count(data.saves.restores)} in ${span(data.saves.restoring)}`]);
  if (hours.held) figures.push(["GPU time in results", `${((100 * hours.useful) / hours.held).toFixed(0)}%`]);
  byId("figures").append(...figures.map(([name, value]) => element("div", element("dt", name), element("dd", value))));
  const labels = { done: "Done", continued: "Continued later", evicted: "Evicted ▾", failed: "Failed", running: "Running" };
  const seen = new Set(attempts.map((it) => it.verdict));
  byId("verdicts").append(...Object.keys(labels).filter((it) => seen.has(it)).map((it) => element("li", swatch(it), labels[it])));
  byId("median").textContent = durations.length ? `median ${span(durations[durations.length >> 1])}` : "";
  const notes = [
    ...status.notices.map((it) => element("p", swatch("evicted"), `${it.cause} (${it.hint})`)),
    ...status.failures.slice(0, 5).map((it) => element("p", swatch("failed"), `${count(it.count)} failed like ${it.task}: ${it.error.replaceAll("\n", " · ")}`)),
  ];
  if (tasks.length < total) notes.push(element("p", `Only the first ${count(tasks.length)} tasks are on this page. Name a batch to see others.`));
  byId("batches").append(...Object.entries(data.batches).slice(0, ROWS).map(([name, { hours, command }]) => (
    element("tr", element("td", name), element("td", hours.held.toFixed(2)), element("td", element("code", command ?? "")))
  )));
  byId("notes").append(...notes);
  byId("notes").hidden = !notes.length;
}

function showSpending() {
  const spent = (...verdicts) => attempts.reduce((sum, it) => sum + (verdicts.includes(it.verdict) ? it.took / 36e5 : 0), 0);
  const parts = hours.held ? hours : { useful: spent("done", "continued"), lost: spent("evicted"), failed: spent("failed"), running: spent("running"), idle: 0 };
  if (!hours.held) byId("spending").textContent = "Where the time went";
  showHours([
    ["done", "In results and checkpoints", parts.useful], ["evicted", "Lost to evictions", parts.lost],
    ["failed", "Failed", parts.failed], ["continued", "Saving and restoring", parts.saving ?? 0], ["running", "Running", parts.running], ["idle", "Idle", parts.idle],
  ]);
}

// Only a page of rows is ever in the document, however many tasks there are.
const ROWS = 100;
let found = tasks, sorting = ["order", 1];

function showRows(limit) {
  byId("rows").replaceChildren(...found.slice(0, limit).map((task) => element("tr",
    ...[[task.id], [task.input], [swatch(task.state), task.state], [count(task.attempts)], [count(task.evictions)],
      [task.attempts ? span(task.took) : ""], [task.note]].map((cell) => element("td", ...cell)),
  )));
  byId("matches").textContent = `${count(found.length)} of ${count(tasks.length)}`;
  byId("more").hidden = found.length <= limit;
  byId("more").onclick = () => showRows(limit + 5 * ROWS);
}

function search() {
  const wanted = byId("search").value.trim().toLowerCase(), terms = wanted.split(/\s+/), [key, direction] = sorting;
  const named = tasks.filter((task) => task.id.toLowerCase() === wanted);
  found = named.length ? named : tasks.filter((task) => {
    task.text ??= [task.id, task.input, task.state, task.note].join("\n").toLowerCase();
    return terms.every((term) => task.text.includes(term));
  });
  found.sort((a, b) => direction * ((a[key] > b[key]) - (a[key] < b[key])));
  showRows(ROWS);
}

const columns = { order: "Task", input: "Input", state: "State", attempts: "Attempts", evictions: "Evictions", took: "Time", note: "Result or error" };
for (const [key, name] of Object.entries(columns)) {
  const button = element("button", name);
  button.onclick = () => {
    sorting = [key, sorting[0] === key ? -sorting[1] : 1];
    search();
  };
  byId("columns").append(element("th", button));
}
byId("search").oninput = search;

const timeline = new Timeline(attempts, end, (task) => {
  byId("search").value = task.id;
  search();
});

function draw() {
  timeline.draw();
  drawCompletion(finishes, tasks.length, end);
  drawDurations(durations);
}

showSummary();
showSpending();
showRows(ROWS);
draw();
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
