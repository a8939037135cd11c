// The time machine: a chart of the calls, and the messages that the model saw at one moment.
// At a moment, `arrived` messages had come and `changes` checkpoints were made. Of its `tokens`, the `hidden`
// ones are in no message. `step` is its place among the squeezes: 0 before all, N at squeeze N, one more for now.
const PARTS = { system: "System or unlogged", prompts: "User's prompts", agent: "Agent's words", results: "Tool results" };
let moment;

const lastStep = () => thread.squeezes.length + 1;

function original() {
  const { history, totals, hidden, tools } = thread;
  const place = { step: 0, arrived: history.length, changes: 0 };
  return { name: "Original", title: "Every message as it arrived", ...place, tokens: totals.history_tokens, hidden, tools };
}

function current() {
  const place = { step: lastStep(), changes: thread.changes.length };
  return { ...original(), name: "Current", title: "What the model sees now", ...place, tokens: thread.totals.tokens };
}

function beforeSqueeze(step) {
  const { arrived, changes, before, hidden_before, tools, calls } = thread.squeezes[step - 1];
  const words = { name: `Before squeeze ${step}`, title: `What the context held before squeeze ${step}` };
  return { ...words, step, arrived, changes: changes[0], tokens: before, hidden: hidden_before, tools, calls, early: true };
}

function afterSqueeze(step) {
  const { arrived, changes, after, hidden_after, tools, calls } = thread.squeezes[step - 1];
  const words = { name: `After squeeze ${step}`, title: `What the model saw after squeeze ${step}` };
  return { ...words, step, arrived, changes: changes.at(-1) + 1, tokens: after, hidden: hidden_after, tools, calls };
}

// Calls are counted from 1.
function atCall(wanted) {
  const call = Math.max(1, Math.min(thread.calls.length, Math.round(wanted) || 1));
  const made = thread.calls[call - 1];
  const step = thread.changes[made.changes - 1]?.squeeze ?? 0;
  return { ...made, title: `What the model saw at call ${number(call)}`, call, step, tools: [] };
}

// Play the log again: messages arrive, and each checkpoint swaps some of them.
function surfaceAt({ arrived, changes }) {
  const surface = [];
  let next = 0;
  const arrive = (count) => {
    while (next < count) surface.push(thread.history[next++]);
  };
  for (const { squeeze, start, shadowed, replacement } of thread.changes.slice(0, changes)) {
    arrive(thread.squeezes[squeeze - 1].arrived);
    surface.splice(start, shadowed.length, ...replacement);
  }
  arrive(arrived);
  return surface;
}

function shape(className, outline) {
  const path = document.createElementNS("http://www.w3.org/2000/svg", "path");
  path.setAttribute("class", className);
  path.setAttribute("d", outline);
  return path;
}

// Charts are one unit wide for each call, and 100 high. Each is a few paths, however many calls there are.
function area(className, values, most) {
  const steps = values.map((value, at) => `V${(100 - (100 * value) / most).toFixed(2)}H${at + 1}`);
  return shape(className, `M0,100${steps.join("")}V100Z`);
}

function drawSizes() {
  const most = thread.calls.reduce((largest, call) => Math.max(largest, call.tokens), 1);
  let stacked = thread.calls.map(() => 0);
  const areas = Object.keys(PARTS).map((part) => {
    stacked = stacked.map((below, at) => below + thread.calls[at].parts[part]);
    return area(`part-${part}`, stacked, most);
  });
  // Lines at hundreds of squeezes would hide the chart, so those are only marked at its top.
  const length = thread.squeezes.length > 40 ? 4 : 100;
  const squeezes = shape("squeezes", thread.squeezes.map(({ calls }) => `M${calls},0V${length}`).join(""));
  fill($("sizes"), [...areas.reverse(), squeezes]);
  const power = 10 ** Math.floor(Math.log10(most));
  const gap = [power / 2, power, 2 * power].find((gap) => most / gap < 5);
  const tick = (tokens) =>
    element("span", { style: `bottom:${percent(tokens / most)}` }, tokens.toLocaleString("en", { notation: "compact" }));
  fill($("ticks"), Array.from({ length: Math.floor(most / gap) + 1 }, (_, at) => tick(at * gap)));
}

function drawCosts() {
  const dearest = thread.calls.reduce((found, call) => (call.cost > found.cost ? call : found), { cost: 0 });
  $("costs-row").hidden = !dearest.cost;
  if (!dearest.cost) return;
  $("costs-scale").textContent = `Cost of each call, up to ${dearest.dollars}`;
  fill($("costs"), [area("", thread.calls.map((call) => call.cost ?? 0), dearest.cost)]);
}

function drawCalls() {
  const calls = thread.calls.length;
  $("calls").hidden = $("hint").hidden = !calls;
  if (!calls) return;
  for (const id of ["sizes", "costs"]) $(id).setAttribute("viewBox", `0 0 ${calls} 100`);
  $("pick").max = $("call").max = calls;
  $("call-count").textContent = number(calls);
  drawSizes();
  drawCosts();
}

// Where the moment lies on the chart. A squeeze lies between two calls, and the present after the last.
const position = () => moment.call ?? (moment.calls ?? thread.calls.length) + 0.5;

function drawCursor() {
  const at = position();
  $("cursor").hidden = moment.name === "Original";
  $("cursor").style.left = percent((at - 0.5) / thread.calls.length);
  Object.assign($("pick"), { value: at, ariaValueText: moment.name ?? `Call ${moment.call}, ${counted(moment.tokens, "token")}` });
  $("call").value = moment.call ?? "";
  $("earlier").disabled = at <= 1;
  $("later").disabled = at >= thread.calls.length;
  const entry = ([part, name]) =>
    element("span", { className: `part-${part}` }, name, moment.parts && element("b", {}, ` ${number(Math.max(0, moment.parts[part]))}`));
  fill($("parts"), Object.entries(PARTS).map(entry));
}

function pickUnder({ clientX }) {
  const { left, width } = $("chart").getBoundingClientRect();
  const wanted = atCall(Math.ceil(((clientX - left) / width) * thread.calls.length));
  if (wanted.call !== moment.call) travel(wanted);
}

function stepCalls(step) {
  const from = step > 0 ? Math.floor(position()) : Math.ceil(position());
  travel(atCall(from + step));
}

function drawMoments() {
  const squeezes = thread.squeezes.length;
  const first = Math.max(1, Math.min(moment.step - Math.floor(PAGE.moments / 2), lastStep() - PAGE.moments));
  const near = Array.from({ length: Math.min(PAGE.moments, squeezes) }, (_, at) => first + at);
  const offered = [original(), ...near.flatMap((step) => [beforeSqueeze(step), afterSqueeze(step)]), current()];
  const button = (one) => element("button", { ariaPressed: one.name === moment.name, onclick: () => travel(one) }, one.name);
  const hadFocus = $("states").contains(document.activeElement);
  fill($("states"), offered.map(button));
  if (hadFocus) $("states").querySelector("[aria-pressed=true]")?.focus();
  // With a chart, any squeeze is reached from there.
  Object.assign($("scrub"), { max: lastStep(), value: moment.step, hidden: squeezes <= PAGE.moments || thread.calls.length > 0 });
}

function atStep(step) {
  if (step === 0) return original();
  if (step === lastStep()) return current();
  return moment.early ? beforeSqueeze(step) : afterSqueeze(step);
}

// The sentences under a moment's size.
function details({ call, model, failed, cached, output, hidden, tools }) {
  const sentences = [];
  if (model) sentences.push(`Sent to ${model}.`);
  if (failed) sentences.push("It gave no reply.");
  if (call && cached !== null) sentences.push(`The cache served ${number(cached)} of these tokens.`);
  if (output) sentences.push(`The reply had ${counted(output, "token")}.`);
  // Rounding each message can leave a remainder of -1 where nothing is hidden.
  if (hidden > 0) {
    const named = tools.length ? ` (${tools.join(", ")})` : "";
    const what = thread.recorded ? `the tools${named}, and whatever else the log leaves out` : `they describe the tools${named}`;
    sentences.push(`${number(hidden)} of the tokens are in no message: ${what}.`);
  }
  return sentences;
}

// The nodes that a call was the first to send.
function freshAt({ call }, surface) {
  if (!(call > 1)) return new Set();
  const sent = new Set(surfaceAt(thread.calls[call - 2]));
  return new Set(surface.filter((node) => !sent.has(node)));
}

// `place` is the message to turn to. Left out, the first that is new at a call.
function travel(wanted, place) {
  moment = wanted;
  drawMoments();
  drawCursor();
  const surface = surfaceAt(moment);
  const fresh = freshAt(moment, surface);
  const query = $("find").value.trim();
  const sought = query && new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi");
  const matches = (node) => passages(thread.nodes[node]).some(([text]) => text.search(sought) >= 0);
  const nodes = sought ? surface.filter(matches) : surface;
  const cost = moment.dollars ? `, ${moment.dollars}` : "";
  const found = sought ? ` Found in ${counted(nodes.length, "message")}.` : "";
  fill($("state-size"), [
    element("b", {}, `${moment.title}: ${size(surface.length, moment.tokens)}${cost}.`),
    found,
    element("small", {}, details(moment).join(" ")),
  ]);
  const at = place ?? Math.max(0, nodes.findIndex((node) => fresh.has(node)));
  const empty = sought ? "No message here holds that text." : "There are no messages.";
  paged("surface", nodes, PAGE.messages, (node) => card(node, { sought, fresh: fresh.has(node) }), { at, empty });
  $("surface").scrollTop = $("surface").children[at % PAGE.messages].offsetTop;
}

$("pick").oninput = () => travel(atCall($("pick").valueAsNumber));
$("chart").onpointerdown = (event) => {
  $("chart").setPointerCapture(event.pointerId);
  pickUnder(event);
};
$("chart").onpointermove = (event) => $("chart").hasPointerCapture(event.pointerId) && pickUnder(event);
$("chart").onclick = () => $("pick").focus({ preventScroll: true });
$("call").onchange = () => travel(atCall($("call").valueAsNumber));
$("earlier").onclick = () => stepCalls(-1);
$("later").onclick = () => stepCalls(1);
$("scrub").oninput = () => travel(atStep($("scrub").valueAsNumber));
$("find").oninput = () => travel(moment);
