
function setUpOverview() {
  const SHOWN_AT_FIRST = 8;
  const search = document.getElementById("trace-filter");
  const more = document.getElementById("more-findings");
  const findings = [...document.querySelectorAll(".finding")];
  const compiles = [...document.querySelectorAll(".compile")];
  const kinds = [...document.querySelectorAll("button[data-kind]")];
  let showsAll = false;

  function applyFilters() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = (row) => words.every((word) => (row.haystack ??= row.textContent.toLowerCase()).includes(word));
    const chosen = kinds.filter((button) => button.ariaPressed === "true").map((button) => button.dataset.kind);
    let count = 0;
    for (const row of findings) {
      const isWanted = matches(row) && (chosen.length === 0 || chosen.includes(row.dataset.kind));
      row.hidden = !isWanted || (++count > SHOWN_AT_FIRST && !showsAll);
    }
    more.hidden = showsAll || count <= SHOWN_AT_FIRST;
    more.textContent = `Show all ${count}`;
    for (const row of compiles) row.hidden = !matches(row);
  }

  function openTarget() {
    const row = document.getElementById(decodeURIComponent(location.hash.slice(1)))?.closest(".compile");
    if (!row) return;
    row.hidden = false;
    row.open = true;
    row.scrollIntoView({ block: "nearest" });
  }

  for (const button of kinds) {
    button.addEventListener("click", () => {
      button.ariaPressed = String(button.ariaPressed !== "true");
      applyFilters();
    });
  }
  more.addEventListener("click", () => {
    showsAll = true;
    applyFilters();
  });
  search.addEventListener("input", applyFilters);
  addEventListener("hashchange", openTarget);
  applyFilters();
  openTarget();
}

setUpOverview();
