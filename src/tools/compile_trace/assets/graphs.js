"use strict";

const CONTEXT = 4;
const MOST_EDITS = 3000;
const MOST_HITS = 300;
const loading = new Map();

// Each file in graphs/ calls this.
function loadedGraph(key, text) {
  loading.get(key).resolve(text.split("\n"));
}

function linesOf(key) {
  if (!loading.has(key)) {
    const entry = {};
    entry.lines = new Promise((resolve) => { entry.resolve = resolve; });
    loading.set(key, entry);
    const script = document.createElement("script");
    script.src = `graphs/${key}.js`;
    script.onerror = () => entry.resolve([`(${script.src} is missing)`]);
    document.head.append(script);
  }
  return loading.get(key).lines;
}

// The pairs of equal lines, last first, by Myers's shortest edit script. Null if it is too long.
function commonLines(a, b) {
  const rounds = [];
  const reach = (round, k) => rounds[round][k + round];
  const goesDown = (d, k) => k === -d || (k !== d && reach(d - 1, k - 1) < reach(d - 1, k + 1));
  const start = (d, k) => d === 0 ? 0 : goesDown(d, k) ? reach(d - 1, k + 1) : reach(d - 1, k - 1) + 1;
  for (let d = 0; d <= MOST_EDITS; d++) {
    rounds.push(new Int32Array(2 * d + 1));
    for (let k = -d; k <= d; k += 2) {
      let x = start(d, k);
      while (x < a.length && x - k < b.length && a[x] === b[x - k]) x++;
      rounds[d][k + d] = x;
      if (x < a.length || x - k < b.length) continue;
      const pairs = [];
      for (; d >= 0; d--) {
        for (x = reach(d, k); x > start(d, k); x--) pairs.push([x - 1, x - 1 - k]);
        if (d > 0) k += goesDown(d, k) ? 1 : -1;
      }
      return pairs;
    }
  }
  return null;
}

// Rows of a left and a right line, either of which may be missing.
function alignedRows(a, b) {
  const pairs = commonLines(a.map((line) => line.text), b.map((line) => line.text)) ?? [];
  const rows = [];
  let [i, j] = [0, 0];
  for (const [x, y] of [...pairs.reverse(), [a.length, b.length]]) {
    while (i < x || j < y) {
      const [left, right] = [i < x ? a[i++] : null, j < y ? b[j++] : null];
      rows.push({ left, right, differs: left?.text !== right?.text });
    }
    if (x < a.length) rows.push({ left: a[i++], right: b[j++], differs: false });
  }
  return rows;
}

function addLine(row, line, other, change) {
  row.insertCell().textContent = line?.number ?? "";
  const cell = row.insertCell();
  cell.textContent = line?.text ?? "";
  if (!line || !change) return;
  cell.className = change;
  if (!other) return;
  const words = new Set(other.text.split(/\b/));
  cell.replaceChildren(...line.text.split(/\b/).map((word) => {
    if (words.has(word)) return word;
    return Object.assign(document.createElement("mark"), { textContent: word });
  }));
}

const [before, after, comments] = ["before", "after", "comments"].map((id) => document.getElementById(id));

async function compare() {
  const keys = [before.value, after.value];
  const [a, b] = (await Promise.all(keys.map(linesOf))).map((lines) => lines
    .map((text, i) => ({ text, number: i + 1 }))
    .filter((line) => comments.checked || !/^\s*(#\s|$)/.test(line.text)));
  if (keys[0] !== before.value || keys[1] !== after.value) return;
  const rows = alignedRows(a, b);
  const body = document.createElement("tbody");
  let isFolded = false;
  rows.forEach(({ left, right, differs }, i) => {
    const isNear = rows.slice(Math.max(0, i - CONTEXT), i + CONTEXT + 1).some((row) => row.differs);
    if (!isNear && isFolded) return;
    const row = body.appendChild(document.createElement("tr"));
    isFolded = !isNear;
    addLine(row, isNear ? left : { text: "⋯" }, right, differs && "removed");
    addLine(row, isNear ? right : { text: "⋯" }, left, differs && "added");
  });
  document.querySelector("#diff tbody").replaceWith(body);
  const count = rows.filter((row) => row.differs).length;
  document.getElementById("changed").textContent = `Lines that differ: ${count}`;
}

async function search({ target }) {
  const wanted = target.value.toLowerCase();
  const hits = [];
  for (const option of wanted.length < 2 ? [] : before.options) {
    const lines = await linesOf(option.value);
    if (wanted !== target.value.toLowerCase()) return;
    lines.forEach((text, i) => {
      if (hits.length >= MOST_HITS || !text.toLowerCase().includes(wanted)) return;
      const link = document.createElement("a");
      link.href = `${option.dataset.url}#L${i + 1}`;
      link.textContent = `${option.text}:${i + 1}`;
      hits.push(document.createElement("li"));
      hits.at(-1).append(link, " ", text.trim().slice(0, 240));
    });
    if (hits.length >= MOST_HITS) break;
  }
  document.getElementById("hits").replaceChildren(...hits);
  document.getElementById("found").textContent =
    wanted.length < 2 ? "" : `Lines found: ${hits.length}${hits.length < MOST_HITS ? "" : " or more"}`;
}

function chooseFirstPair() {
  after.replaceChildren(...[...before.options].map((option) => option.cloneNode(true)));
  const keys = location.hash.slice(1).split(",");
  const stem = (option) => option.text.replace(/^\S+ |_\d+\.\w+$/g, "");
  const twin = [...before.options].findIndex((option, i) => i > 0 && stem(option) === stem(before.options[0]));
  after.selectedIndex = twin > 0 ? twin : Math.min(1, after.length - 1);
  if (keys.length === 2 && keys.every((key) => [...before.options].some((option) => option.value === key))) {
    [before.value, after.value] = keys;
  }
}

chooseFirstPair();
for (const control of [before, after, comments]) control.addEventListener("change", compare);
document.getElementById("search").addEventListener("input", search);
compare();
