// Small parts of the page. Text reaches it only as text nodes, never as markup.
const $ = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const percent = (share) => `${100 * share}%`;
const PREVIEW = { characters: 420, lines: 4, slack: 160 };

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function fill(parent, children) {
  const fragment = document.createDocumentFragment();
  for (const child of children) if (child) fragment.append(child);
  parent.replaceChildren(fragment);
}

// Only one page of a list is ever in the document, which keeps any session quick.
function paged(id, items, size, draw, { at = 0, empty = "" } = {}) {
  const pages = Math.ceil(items.length / size);
  let page = 0;
  const turn = (label, step) => element("button", { onclick: () => show(page + step) }, label);
  const [previous, next, range] = [turn("Previous", -1), turn("Next", 1), element("span")];
  const field = element("input", { type: "number", min: 1, max: pages, autocomplete: "off" });
  field.onchange = () => show(Math.floor(field.value) - 1);

  function show(wanted) {
    page = Math.max(0, Math.min(pages - 1, wanted));
    const first = page * size;
    const shown = items.slice(first, first + size);
    fill($(id), shown.length ? shown.map(draw) : [empty && element("p", { className: "empty" }, empty)]);
    $(id).scrollTop = 0;
    range.textContent = `${number(first + 1)}–${number(first + shown.length)} of ${number(items.length)}`;
    [field.value, previous.disabled, next.disabled] = [page + 1, page === 0, page === pages - 1];
  }
  fill($(`${id}-pager`), pages > 1 ? [range, previous, element("label", {}, "Page ", field), next] : []);
  show(Math.floor(at / size));
}

const matchesOf = (text, sought) => [...text.matchAll(sought)].map((match) => [match.index, match.index + match[0].length]);

// The ranges of `text` that `kept` lacks: between the start and end that they share, the lines that it does not have.
function cutsOf(text, kept) {
  let [head, tail] = [0, 0];
  const shared = Math.min(text.length, kept.length);
  while (head < shared && text[head] === kept[head]) head++;
  while (tail < shared - head && text.at(-1 - tail) === kept.at(-1 - tail)) tail++;
  const left = new Map();
  for (const line of kept.slice(head, kept.length - tail).split("\n")) left.set(line, (left.get(line) ?? 0) + 1);
  const cuts = [];
  let at = head;
  for (const line of text.slice(head, text.length - tail).split("\n")) {
    const end = at + line.length;
    if (line.trim() && left.get(line)) left.set(line, left.get(line) - 1);
    else if (cuts.at(-1)?.[1] === at - 1) cuts.at(-1)[1] = end;
    else if (line) cuts.push([at, end]);
    at = end + 1;
  }
  return cuts;
}

// A long text starts folded: at its head, or just before the first of the `ranges` that `tag` marks.
function passage(text, className, { ranges, tag, unfolded }) {
  const block = element("p", { className: `text ${className}` });
  const write = (from, to) => {
    const parts = [from > 0 && "… "];
    for (const [start, end] of ranges.filter(([start, end]) => start < to && end > from)) {
      parts.push(text.slice(from, start), element(tag, {}, text.slice(start, Math.min(end, to))));
      from = end;
    }
    fill(block, [...parts, text.slice(from, to), to < text.length && " …"]);
  };
  const match = ranges[0]?.[0] ?? 0;
  const start = match > 0 ? Math.max(match - 120, text.lastIndexOf("\n", match - 2) + 1) : 0;
  const preview = text.slice(start, start + PREVIEW.characters).split("\n", PREVIEW.lines).join("\n");
  if (unfolded || text.length - preview.length < PREVIEW.slack) {
    write(0, text.length);
    return [block];
  }
  const toggle = element("button", { className: "link" });
  const fold = (folded) => {
    if (folded) write(start, start + preview.trimEnd().length);
    else write(0, text.length);
    toggle.textContent = folded ? "Show all" : "Show less";
    toggle.onclick = () => fold(!folded);
  };
  fold(true);
  return [block, toggle];
}

// Everything that a message says, as pairs of text and style.
const passages = (message) =>
  [
    [message.reasoning, "reasoning"],
    [message.text, ""],
    ...(message.calls ?? []).map(([name, input]) => [`→ ${name}(${input})`, "call"]),
    ...(message.attachments ?? []).map((type) => [`[${type}: not shown]`, "reasoning"]),
  ].filter(([text]) => text);
