"use strict";

const TOKENS = new RegExp([
  /(#\s.*|\/\/\s.*)/,
  /("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')/,
  /\b(def|class|return|import|from|for|in|if|else|elif|while|with|as|del|None|True|False|and|or|not|lambda|const|auto|void|extern)\b/,
  /\b(\d+(?:\.\d+)?(?:e-?\d+)?L?)\b/,
].map((pattern) => pattern.source).join("|"), "g");
const TOKEN_CLASSES = ["comment", "string", "keyword", "constant"];

function colour(line) {
  const text = line.textContent;
  const parts = [];
  let done = 0;
  for (const match of text.matchAll(TOKENS)) {
    const token = document.createElement("i");
    token.className = TOKEN_CLASSES[match.slice(1).findIndex(Boolean)];
    token.textContent = match[0];
    parts.push(text.slice(done, match.index), token);
    done = match.index + match[0].length;
  }
  line.replaceChildren(...parts, text.slice(done));
}

// A little at a time, so that a huge file is readable at once.
function colourFrom(lines, first) {
  const end = Math.min(lines.length, first + 2000);
  for (let i = first; i < end; i++) {
    if (lines[i].textContent.length < 2000) colour(lines[i]);
  }
  if (end < lines.length) setTimeout(colourFrom, 0, lines, end);
}

function linkPanes(maps) {
  const panes = [...document.querySelectorAll(".pane")];
  const code = panes[2].dataset.pane;
  const toCode = `postTo${code[0].toUpperCase()}${code.slice(1)}`;
  const follow = (map, lines) => lines.flatMap((line) => maps[map][line] ?? []);

  function relatives(pane, line) {
    const post = pane === 1 ? [line] : follow(pane === 0 ? "preToPost" : `${code}ToPost`, [line]);
    return [pane === 0 ? [line] : follow("postToPre", post), post, pane === 2 ? [line] : follow(toCode, post)];
  }

  function mark(name, pane, { target }) {
    const line = target.closest("[data-line]");
    if (!line) return;
    for (const old of document.querySelectorAll(`.${name}`)) old.classList.remove(name);
    relatives(pane, Number(line.dataset.line)).forEach((numbers, i) => {
      const lines = numbers.map((number) => panes[i].firstChild.children[number - 1]).filter(Boolean);
      for (const one of lines) one.classList.add(name);
      if (name === "kept" && i !== pane && lines.length > 0) {
        panes[i].scrollTop = lines[0].offsetTop - panes[i].clientHeight / 3;
      }
    });
  }

  panes.forEach((pane, i) => {
    pane.addEventListener("mouseover", (event) => mark("pointed", i, event));
    pane.addEventListener("click", (event) => mark("kept", i, event));
  });
}

// Hosts that guard a report with a token in the URL need it on every page.
function passOnQuery({ target }) {
  const link = target.closest?.("a[href]");
  if (link && location.search && !/^(https?:|#)/.test(link.getAttribute("href"))) {
    link.search = location.search;
  }
}

for (const type of ["mousedown", "click"]) document.addEventListener(type, passOnQuery, true);
colourFrom(document.querySelectorAll(".code > span"), 0);
if (document.getElementById("lineMappings")) {
  linkPanes(JSON.parse(document.getElementById("lineMappings").textContent));
}
