// A node is a message's number among all that were ever on the surface. A change is a checkpoint.
const THREADS = JSON.parse($("data").textContent);
const PAGE = { lanes: 8, table: 8, messages: 50, moments: 3 };
let thread, places, makers, chosen;

const extent = ({ first, last }) => (last - first > 1 ? `${number(first + 1)}–${number(last)}` : number(last));
const survival = ({ survival }) =>
  survival === null ? "–" : survival.toLocaleString("en", { style: "percent", minimumFractionDigits: 1 });
const effect = (change) => (!change.shadowed.length ? "added" : !change.replacement.length ? "removed" : "");
const size = (messages, tokens) => `${counted(messages, "message")}, ${counted(tokens, "token")}`;

// `pruned` is the shorter message that took its place.
function card(node, { sought, unfolded, pruned, fresh } = {}) {
  const message = thread.nodes[node];
  const cuts = pruned ? cutsOf(message.text, pruned.text) : [];
  const cut = cuts.reduce((sum, [start, end]) => sum + end - start, 0);
  const maker = makers.get(node);
  const origin =
    maker === undefined
      ? element("span", {}, `#${number(places.get(node) + 1)}`)
      : element("button", { className: "link", onclick: () => choose(maker, true) }, `from checkpoint ${maker + 1}`);
  const meta = element(
    "p",
    { className: "meta" },
    element("b", {}, message.tool ? `${message.tool} result` : message.kind),
    !unfolded && origin,
    fresh && element("span", { className: "fresh" }, "new at this call"),
    message.error && element("span", { className: "error" }, "error"),
    cut && element("del", {}, `${counted(cut, "character")} cut`),
    element("span", { className: "size" }, counted(thread.tokens[node], "token")),
  );
  const body = passages(message).flatMap(([text, style]) => {
    const ranges = sought ? matchesOf(text, sought) : style ? [] : cuts;
    return passage(text, style, { ranges, tag: sought ? "mark" : "del", unfolded });
  });
  return element("article", { className: message.kind }, meta, ...body);
}

function drawTotals() {
  const totals = thread.totals;
  const figure = (name, value, detail) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, number(value), element("small", {}, detail)));
  fill($("totals"), [
    figure("Tokens in the full history", totals.history_tokens, counted(totals.history_messages, "message")),
    figure("Tokens the model sees now", totals.tokens, counted(totals.messages, "message")),
    figure("Messages shadowed", totals.shadowed_messages, "still in the log"),
    figure("Squeezes", totals.squeezes, counted(totals.checkpoints, "checkpoint")),
  ]);
  fill($("notes"), thread.notes.map((note) => element("li", {}, note)));
}

function drawHistogram() {
  const tallest = Math.max(1, ...thread.bars.map((bar) => bar.live + bar.shadowed));
  const part = (bar, name) =>
    bar[name] && element("i", { className: name, style: `height:max(1px,${percent(bar[name] / tallest)})` });
  const column = (bar) => {
    const title = `Messages ${extent(bar)}: ${number(bar.live)} tokens live, ${number(bar.shadowed)} shadowed`;
    const properties = { title, tabIndex: -1, style: `flex-grow:${bar.last - bar.first}` };
    return element("button", { ...properties, onclick: () => reveal(bar.first) }, part(bar, "shadowed"), part(bar, "live"));
  };
  fill($("histogram"), thread.bars.map(column));
  $("scale").textContent = thread.bars.length ? `up to ${number(tallest)} a bar` : "";
  const ends = thread.history.length ? ["message 1", `message ${number(thread.history.length)}`] : [];
  fill($("axis"), ends.map((label) => element("span", {}, label)));
}

function chooser(index, properties, ...children) {
  const button = element("button", { ariaPressed: index === chosen, ...properties }, ...children);
  button.dataset.checkpoint = index + 1;
  return button;
}

function lane(squeeze) {
  const along = (messages) => percent(messages / thread.history.length);
  const block = (index) => {
    const change = thread.changes[index];
    const story = effect(change) || `${number(change.shadowed_tokens)} → ${counted(change.tokens, "token")}`;
    const title = `Checkpoint ${index + 1}: ${story}`;
    const style = `left:${along(change.first)};width:${along(change.last - change.first)}`;
    const className = change.first === change.last ? "added" : "";
    const properties = { title, ariaLabel: title, style, className, onclick: () => choose(index, true) };
    return chooser(index, properties, element("span", {}, `${index + 1}`));
  };
  const track = element("div", { className: "track" });
  const reach = element("i", { className: "reach", style: `width:${along(squeeze.arrived)}` });
  fill(track, [reach, ...squeeze.changes.map(block)]);
  const sizes = element("small", {}, `${number(squeeze.before)} → ${number(squeeze.after)} tokens`);
  const name = `Squeeze ${thread.changes[squeeze.changes[0]].squeeze}`;
  return element("div", { className: "lane" }, element("p", { className: "lane-name" }, name, sizes), track);
}

function row(index) {
  const change = thread.changes[index];
  const cell = (className, ...children) => element("td", { className }, ...children);
  const meter = element("span", { className: "meter" }, element("i", { style: `width:${percent(change.survival)}` }));
  return element(
    "tr",
    { onclick: () => choose(index) },
    cell("", chooser(index, { ariaLabel: `Checkpoint ${index + 1}` }, `${index + 1}`), element("small", {}, effect(change))),
    cell("optional", number(change.squeeze)),
    element("td", { className: "optional", title: change.by }, change.by),
    cell("optional", change.first === change.last ? "–" : extent(change)),
    cell("number", number(change.shadowed_tokens)),
    cell("number", number(change.tokens)),
    cell("number", survival(change), meter),
  );
}

function originals(nodes) {
  const [found, seen, pending] = [[], new Set(), [...nodes].reverse()];
  while (pending.length) {
    const node = pending.pop();
    if (seen.has(node)) continue;
    seen.add(node);
    if (!makers.has(node)) found.push(node);
    else for (const inner of [...thread.changes[makers.get(node)].shadowed].reverse()) pending.push(inner);
  }
  return found;
}

function drawDetail() {
  const change = thread.changes[chosen];
  const nested = change.shadowed.some((node) => makers.has(node));
  const opened = nested && $("unfold").checked;
  const nodes = opened ? originals(change.shadowed) : change.shadowed;
  const title = (id, name, detail) => fill($(id), [name, element("small", {}, detail)]);
  $("unfolding").hidden = !nested;
  title("originals-title", "Shadowed", opened ? counted(nodes.length, "original message") : size(nodes.length, change.shadowed_tokens));
  title("summary-title", `Checkpoint ${chosen + 1}`, size(change.replacement.length, change.tokens));
  const replaced = (node) => {
    const inPlace = !opened && change.replacement.length === nodes.length;
    const next = inPlace && thread.nodes[change.replacement[nodes.indexOf(node)]];
    return card(node, { pruned: next.kind === thread.nodes[node].kind && next.kind !== "checkpoint" && next });
  };
  paged("originals", nodes, PAGE.messages, replaced, { empty: "Nothing was replaced here." });
  paged("summary", change.replacement, PAGE.messages, (node) => card(node, { unfolded: true }), {
    empty: "Nothing took their place.",
  });
}

function choose(index, scroll) {
  chosen = index;
  const shown = (id) => $(id).querySelector(`[data-checkpoint="${index + 1}"]`);
  if (!shown("lanes")) paged("lanes", thread.squeezes, PAGE.lanes, lane, { at: thread.changes[index].squeeze - 1 });
  if (!shown("table")) paged("table", [...thread.changes.keys()], PAGE.table, row, { at: index });
  for (const button of document.querySelectorAll("[data-checkpoint]"))
    button.ariaPressed = button.dataset.checkpoint === `${index + 1}`;
  drawDetail();
  if (scroll) $("detail").scrollIntoView({ block: "nearest" });
}

function reveal(place) {
  $("find").value = "";
  travel(original(), place);
  const article = $("surface").children[place % PAGE.messages];
  article.classList.add("sought");
  $("machine").scrollIntoView({ block: "nearest" });
}

function openThread(index) {
  thread = THREADS[index];
  places = new Map(thread.history.map((node, place) => [node, place]));
  makers = new Map(thread.changes.flatMap((change, at) => change.replacement.map((node) => [node, at])));
  $("format").textContent = `Session map · ${thread.format}`;
  $("checkpoints").hidden = !thread.changes.length;
  $("headline").textContent = thread.conclusion.headline;
  $("reason").textContent = thread.conclusion.reason;
  $("counting").textContent = thread.recorded
    ? "A call's size is the provider's count. A message's is its share of the growth from one call to the next."
    : "Token counts are local estimates; attachments are not counted.";
  drawCalls();
  drawTotals();
  drawHistogram();
  paged("lanes", thread.squeezes, PAGE.lanes, lane, { empty: "Nothing has been squeezed: the model sees every message." });
  paged("table", [...thread.changes.keys()], PAGE.table, row);
  if (thread.changes.length) choose(0);
  travel(current());
}

fill($("thread"), THREADS.map(({ path }) => element("option", {}, path.join(" › ") || "Main conversation")));
$("threads").hidden = THREADS.length === 1;
$("thread").onchange = () => openThread($("thread").selectedIndex);
$("unfold").onchange = drawDetail;
openThread(0);
