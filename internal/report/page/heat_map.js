// The heat map: a grid with one tab stop, in which the arrow keys move the focus.

const MAX_KINDS = 120;
const MAX_COLUMNS = 128;
const ARROW_STEPS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
const NUMBER = /(?<=^|\.)\d+(?=\.|$)/g;
const compareNumerically = (a, b) => a.localeCompare(b, "en", { numeric: true });

// Groups tensors by kind and then by column, preserving their order of severity.
// Column 0 contains the tensors without a layer index.
function groupTensors(tensors) {
  const tensorLayers = tensors.map((tensor) => tensor.name.match(NUMBER)?.[0]);
  const layers = [...new Set(tensorLayers)].filter(Boolean).sort((a, b) => a - b);
  const layersPerColumn = Math.ceil(layers.length / MAX_COLUMNS);
  const columnByLayer = new Map(layers.map((layer, index) => [layer, 1 + Math.floor(index / layersPerColumn)]));
  const kinds = new Map();
  tensors.forEach((tensor, index) => {
    const kind = tensor.name.replace(/\.weight$/, "").replace(NUMBER, "*");
    if (!kinds.has(kind)) kinds.set(kind, { worst: tensor, cells: [] });
    (kinds.get(kind).cells[columnByLayer.get(tensorLayers[index]) ?? 0] ??= []).push(tensor);
  });
  return { kinds: [...kinds], headings: ["", ...layers.filter((_, index) => index % layersPerColumn === 0)] };
}

function describeCell([worst, ...others]) {
  const error = worst.severity === 3 ? "" : `error ${formatFloat(worst.error)}`;
  const count = others.length ? `worst of ${formatCount(others.length + 1)} tensors` : "";
  return `${worst.name}: ${[error, worst.finding, count].filter(Boolean).join("; ")}`;
}

function createHeatCell(label, tensors, scales) {
  if (!tensors) return createElement("td", {});
  const description = describeCell(tensors);
  const node = createElement("button", { tabIndex: -1, ariaLabel: description });
  node.onmouseenter = () => ($("#cellValue").textContent = description);
  node.onfocus = () => {
    $("#cellValue").textContent = description;
    $("#heat [tabindex='0']").tabIndex = -1;
    node.tabIndex = 0;
  };
  node.onclick = () => openCell({ label, node, tensors: new Set(tensors) });
  return createElement("td", {}, colorCell(node, tensors[0], scales));
}

// Returns the next button in one direction, or undefined.
function findAdjacentButton(button, [rowStep, columnStep]) {
  const row = $("#heat").rows[button.closest("tr").rowIndex + rowStep];
  const buttons = [...(row?.querySelectorAll("button") ?? [])];
  if (rowStep === 0) return buttons[buttons.indexOf(button) + columnStep];
  // The nearest column, so that a row with a single cell is reachable.
  const getColumnDistance = (other) => Math.abs(other.parentNode.cellIndex - button.parentNode.cellIndex);
  return buttons.sort((a, b) => getColumnDistance(a) - getColumnDistance(b))[0];
}

function moveHeatMapFocus(event) {
  if (event.altKey || event.metaKey || !(event.key in ARROW_STEPS)) return;
  findAdjacentButton(event.target, ARROW_STEPS[event.key])?.focus();
  event.preventDefault();
}

function drawHeatMap(tensors) {
  const { kinds, headings } = groupTensors(tensors);
  const changed = kinds.filter(([, kind]) => kind.worst.severity > 0);
  const drawn = changed.slice(0, MAX_KINDS).sort(([a], [b]) => compareNumerically(a, b));
  const scales = createColorScales(drawn.flatMap(([, kind]) => kind.cells.flatMap(([worst]) => [worst])));
  const headingInterval = Math.ceil(headings.length / 40);
  const createHeading = (text, index) => createElement("th", { scope: "col" }, (index - 1) % headingInterval === 0 ? text : "");
  const createRow = ([name, { cells }]) => createElement("tr", {},
    createElement("th", { scope: "row" }, ...splitAtDots(name)),
    ...headings.map((layer, index) => createHeatCell(layer ? `${name}, layer ${layer}` : name, cells[index], scales)));
  $("#heatSection").hidden = drawn.length === 0;
  $("#heat").replaceChildren(createElement("tr", {}, createElement("th", { scope: "row" }, "layer"), ...headings.map(createHeading)), ...drawn.map(createRow));
  $("#heat button")?.setAttribute("tabindex", 0);
  $("#heat").onkeydown = moveHeatMapFocus;
  $("#cellValue").textContent = "";
  drawLegend(scales);

  const omitted = [[kinds.length - changed.length, "equal in every layer"], [changed.length - drawn.length, "of smaller error"]];
  const notes = omitted.filter(([n]) => n > 0).map(([n, reason]) => `${formatCount(n)} ${n === 1 ? "kind" : "kinds"} ${reason}`);
  $("#omitted").textContent = notes.length ? `Not drawn: ${notes.join(", ")}.` : "";
}

