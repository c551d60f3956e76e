"use strict";

// Within budget, then each tenfold of it, then beyond any budget.
const HEAT = [
  "transparent", "#fcd34d", "#fbb040", "#f98e3c", "#f2683a",
  "#e0433f", "#c22a52", "#9c1f66", "#721a73", "#7c3aed",
];
const PAGE_SIZE = 200;
const WORST_FIRST = ["fail", "error", "incomplete", "suspect"];

function paint(canvas) {
  const context = canvas.getContext("2d");
  [...canvas.dataset.levels].forEach((level, cell) => {
    context.fillStyle = HEAT[level];
    context.fillRect(cell % canvas.width, Math.floor(cell / canvas.width), 1, 1);
  });
}

function linesOf(id) {
  return document.getElementById(id).textContent.split("\n").slice(0, -1);
}

function readKinds() {
  return linesOf("table-kinds").map((line) => {
    const [verdict, method, op, tensors, module, place, rank, reason] = line.split("\t");
    return { verdict, method, op, tensors, module, place, rank, reason, haystack: line.toLowerCase() };
  });
}

function readCalls(kinds) {
  // After the findings comes the model, and only then the loading of its weights.
  const groups = [[], [], [], [], [], []];
  for (const line of linesOf("table-rows")) {
    const kind = kinds[Number(line.slice(line.lastIndexOf("\t") + 1))];
    const severity = WORST_FIRST.indexOf(kind.verdict);
    groups[severity >= 0 ? severity : kind.module ? 4 : 5].push({ line, kind });
  }
  return [].concat(...groups);
}

function addCell(row, text, className = "") {
  const cell = row.insertCell();
  cell.textContent = cell.title = text;
  cell.className = className;
  return cell;
}

function addRow(body, { line, kind }) {
  const [id, microseconds] = line.split("\t");
  const call = { id, microseconds, ...kind };
  const row = body.insertRow();
  row.className = `call ${call.verdict}`;
  addCell(row, call.id);
  const verdict = addCell(row, call.verdict, "verdict");
  if (document.getElementById(`call-${call.id}`)) {
    const link = document.createElement("a");
    link.href = `#call-${call.id}`;
    link.textContent = call.verdict;
    verdict.replaceChildren(link);
  }
  addCell(row, call.method);
  for (const text of [call.op, call.tensors, call.module]) addCell(row, text, "long");
  addCell(row, call.place.split("/").pop()).title = call.place;
  addCell(row, call.rank);
  addCell(row, call.microseconds, "number");
  if (call.reason) {
    const note = body.insertRow();
    addCell(note, "", "reason");
    addCell(note, call.reason, "reason").colSpan = 8;
  }
}

function setUpTable() {
  const kinds = readKinds();
  const calls = readCalls(kinds);
  const body = document.getElementById("rows");
  const filter = document.getElementById("filter");
  const more = document.getElementById("more");
  const buttons = [...document.querySelectorAll("button[data-verdict]")];
  let matches = [];
  let shown = 0;

  function showMore() {
    for (const call of matches.slice(shown, shown + PAGE_SIZE)) addRow(body, call);
    shown = Math.min(matches.length, shown + PAGE_SIZE);
    more.hidden = shown === matches.length;
    document.getElementById("shown").textContent = `${matches.length} of ${calls.length} calls match`;
  }

  function applyFilters() {
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const verdicts = buttons
      .filter((button) => button.getAttribute("aria-pressed") === "true")
      .map((button) => button.dataset.verdict);
    for (const kind of kinds) {
      kind.isChosen = verdicts.length === 0 || verdicts.includes(kind.verdict);
      kind.lacking = words.filter((word) => !kind.haystack.includes(word));
    }
    const idOf = (line) => line.slice(0, line.indexOf("\t")).toLowerCase();
    matches = calls.filter(({ line, kind }) =>
      kind.isChosen && kind.lacking.every((word) => idOf(line).includes(word)));
    shown = 0;
    body.replaceChildren();
    showMore();
  }

  for (const button of buttons) {
    button.addEventListener("click", () => {
      button.setAttribute("aria-pressed", button.getAttribute("aria-pressed") !== "true");
      applyFilters();
      document.getElementById("calls").scrollIntoView({ block: "nearest" });
    });
  }
  filter.addEventListener("input", applyFilters);
  more.addEventListener("click", showMore);
  applyFilters();
}

document.querySelectorAll("canvas").forEach(paint);
setUpTable();
