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
  const field = element("input", { type: "number", min: 1, max: pages });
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

// A long text starts folded: at its head, or around the first match of `sought`.
function passage(text, className, sought, unfolded) {
  const block = element("p", { className: `text ${className}` });
  const write = (shown) => {
    const parts = sought ? shown.split(sought) : [shown];
    fill(block, parts.map((part, index) => (index % 2 ? element("mark", {}, part) : part)));
  };
  const match = sought ? text.search(sought) : -1;
  const start = match > 0 ? Math.max(match - 120, text.lastIndexOf("\n", match) + 1) : 0;
  const preview = text.slice(start, start + PREVIEW.characters).split("\n", PREVIEW.lines).join("\n");
  if (unfolded || text.length - preview.length < PREVIEW.slack) {
    write(text);
    return [block];
  }
  const toggle = element("button", { className: "link" });
  const fold = (folded) => {
    const cut = start + preview.length < text.length;
    write(folded ? `${start ? "… " : ""}${preview.trimEnd()}${cut ? " …" : ""}` : text);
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
