// The comparison of several views. Its buttons are created once, so they keep the focus.

function createViewButton(view, text) {
  // An element per word keeps a line from breaking at the hyphens of a flag.
  const words = text.split(" ").flatMap((word) => [" ", createElement("span", {}, word)]).slice(1);
  const button = createElement("button", { title: view.label, onclick: () => showView(view) }, ...words);
  button.dataset.view = view.index;
  return button;
}

function markSelectedView(view) {
  for (const node of document.querySelectorAll("[data-view]")) {
    const isSelected = Number(node.dataset.view) === view.index;
    node.classList.toggle("selected", isSelected);
    if (node.matches("button")) node.ariaPressed = isSelected;
  }
}

function createViewRow(view) {
  const [label, ...cells] = view.cells;
  return createElement("tr", { className: view.hasWarning ? "mismatch" : view.isBest ? "best" : "" },
    createElement("th", { scope: "row" }, createViewButton(view, label)), ...cells.map((text) => createElement("td", {}, text)));
}

function initViewComparison(views) {
  const bySize = views.toSorted((a, b) => a.size - b.size);
  const [plotted, unplotted] = [bySize.filter((view) => view.error !== null), bySize.filter((view) => view.error === null)];
  $("#comparison").hidden = false;
  $("#viewTable tbody").append(...bySize.map(createViewRow));
  $("#unplotted").textContent = unplotted.length ? `Not plotted, for lack of a finite error: ${unplotted.map((view) => view.shortLabel).join("; ")}.` : "";
  $("#chart").hidden = plotted.length === 0;
  if (plotted.length) initChart(plotted);
}

