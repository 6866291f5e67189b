// What all pages share: building elements, writing numbers, the address, and refreshing.

const SECONDS_BETWEEN_REFRESHES = 2;
const SERVER_STOPPED = "The server is not answering. Start tfrl browse again.";
const SVG_TAGS = new Set(["svg", "g", "path", "line", "text", "circle", "rect"]);

// Strings among the children become text nodes, so they are never parsed as markup.
function make(description, attributes = {}, ...children) {
  const [tag, ...classes] = description.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  node.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (isThere(value)) node.setAttribute(name, value);
  }
  return fill(node, ...children);
}

function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(isThere));
  return node;
}

function isThere(value) {
  return value !== null && value !== undefined && value !== false;
}

function figure(value, digits = 4) {
  if (typeof value !== "number") return "–";
  const size = Math.abs(value);
  if (size >= 1e12 || (size > 0 && size < 1e-4)) return Number(value.toPrecision(3)).toExponential();
  if (size >= 1000) return Math.round(value).toLocaleString("en");
  return String(Number(value.toPrecision(digits)));
}

function brief(value, digits = 3) {
  const size = Math.abs(value);
  if (size < 1000 || size >= 1e12) return figure(value);
  const [unit, letter] = size >= 1e9 ? [1e9, "G"] : size >= 1e6 ? [1e6, "M"] : [1e3, "k"];
  return figure(value / unit, digits) + letter;
}

function duration(seconds) {
  if (typeof seconds !== "number") return "–";
  if (seconds < 120) return `${figure(seconds, 3)} s`;
  return seconds < 7200 ? `${figure(seconds / 60, 3)} min` : `${figure(seconds / 3600, 3)} h`;
}

// Flags in a text become code, which does not break at their dashes.
function withFlags(text) {
  return text.split(/(--\w+)/).map((part, i) => (i % 2 ? make("code.flag", {}, part) : part));
}

// A column is [heading, class]. Wide tables scroll on their own.
function table(columns, rows) {
  const cells = (tag, row) => row.map((cell, i) => make(tag, { class: columns[i][1] }, cell));
  return make("div.scrolls", {}, make("table", {},
    make("thead", {}, make("tr", {}, cells("th", columns.map(([heading]) => heading)))),
    make("tbody", {}, rows.map((row) => make("tr", {}, cells("td", row))))));
}

function section(id, title, hint, ...content) {
  return make("section", { id }, make("h2", {}, title), hint && make("p.hint", {}, hint), content);
}

// To the list of runs, on a served page that lies beneath one.
function upLink() {
  const isNested = location.pathname.replace(/index\.html$/, "") !== "/";
  return location.protocol.startsWith("http") && isNested && make("a", { href: "/" }, "← All runs");
}

// Choices live in the address, so that a reload or a shared link keeps them.
const choices = {
  values: new URLSearchParams(location.hash.slice(1)),
  get(name) { return this.values.get(name); },
  set(name, value) {
    if (isThere(value) && value !== "") this.values.set(name, value);
    else this.values.delete(name);
    history.replaceState(null, "", `#${this.values}`);
  },
};

// True for a page on disk, which needs none.
async function serverAnswers() {
  return !location.protocol.startsWith("http") || fetch(location.pathname, { method: "HEAD", cache: "no-store" }).then(() => true, () => false);
}

// Shows the page's data, and again whenever a server has newer ones.
function start(show) {
  let shown = document.getElementById("data").textContent;
  show(JSON.parse(shown));
  const stopped = make("div.warning.stopped", { role: "alert" }, SERVER_STOPPED);
  async function refresh() {
    const answer = await fetch(location.pathname, { cache: "no-cache" }).then((each) => each.text()).catch(() => null);
    if (answer === null) document.body.append(stopped);
    else stopped.remove();
    const text = new DOMParser().parseFromString(answer ?? "", "text/html").getElementById("data")?.textContent;
    setTimeout(refresh, SECONDS_BETWEEN_REFRESHES * 1000);
    if (text && text !== shown) show(JSON.parse((shown = text)));
  }
  if (location.protocol.startsWith("http")) setTimeout(refresh, SECONDS_BETWEEN_REFRESHES * 1000);
}

// The page's own changes raise no such event: this is a link pasted into the same tab.
addEventListener("hashchange", () => location.reload());
