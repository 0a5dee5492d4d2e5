// The table of tensors. It renders one page at a time.

const PAGE_ROWS = 100;
const table = { tensors: [], sorted: [], shown: [], column: null, descending: true, cell: null, page: 0 };

// Zero-padded numbers make string comparison sort layer 2 before layer 10.
const getPaddedName = (tensor) => (tensor.padded ??= tensor.name.replace(/\d+/g, (digits) => digits.padStart(8, "0")));
const createNumericColumn = (title, field, format, missing = Infinity) => ({
  title, numeric: true, text: (tensor) => format(tensor[field]), key: (tensor) => tensor[field] ?? missing,
});
const COLUMNS = [
  { title: "Tensor", key: getPaddedName },
  { title: "In A", text: (tensor) => tensor.a || "–", key: (tensor) => tensor.a },
  { title: "In B", text: (tensor) => tensor.b || "–", key: (tensor) => tensor.b },
  createNumericColumn("Values", "values", formatCount),
  createNumericColumn("Error", "error", formatFloat),
  createNumericColumn("Max abs", "maxAbs", formatFloat),
  createNumericColumn("Cosine", "cosine", (x) => x?.toFixed(6) ?? "–", -Infinity),
  createNumericColumn("Flushed", "flushed", formatCount),
  createNumericColumn("Not finite", "nonFinite", formatCount),
  { title: "Finding", startsDescending: true, text: (tensor) => tensor.finding, key: (tensor) => -tensor.rank },
];
const getCellClass = (column) => (column.numeric ? "numeric" : "");

function sortBy(column) {
  table.descending = column === table.column ? !table.descending : Boolean(column.numeric || column.startsDescending);
  table.column = column;
  sortTensors();
}

function sortTensors() {
  const sign = table.descending ? -1 : 1;
  const keys = table.tensors.map(table.column.key);
  table.sorted = table.tensors.toSorted((a, b) => sign * ((keys[a.rank] > keys[b.rank]) - (keys[a.rank] < keys[b.rank])));
  document.querySelectorAll("#tensors thead th").forEach((heading, index) => {
    heading.ariaSort = COLUMNS[index] !== table.column ? "none" : table.descending ? "descending" : "ascending";
  });
  filterTensors();
}

function filterTensors() {
  const matchesName = createNameFilter($("#search").value.trim());
  table.shown = table.sorted.filter((tensor) => matchesName(tensor.name) && (table.cell?.tensors.has(tensor) ?? true));
  $("#cell").hidden = !table.cell;
  $("#cell").textContent = table.cell ? `${table.cell.label} ×` : "";
  showPage(0);
}

function showPage(page) {
  const first = page * PAGE_ROWS;
  if (page < 0 || (page > 0 && first >= table.shown.length)) return;
  table.page = page;
  const tensors = table.shown.slice(first, first + PAGE_ROWS);
  $("#tensors tbody").replaceChildren(...tensors.map((tensor) =>
    createElement("tr", { className: SEVERITIES[tensor.severity] },
      createElement("th", { scope: "row" }, ...splitAtDots(tensor.name)),
      ...COLUMNS.slice(1).map((column) => createElement("td", { className: getCellClass(column) }, column.text(tensor))))));
  $("#range").textContent = tensors.length ? `${formatCount(first + 1)}–${formatCount(first + tensors.length)} of ${formatCount(table.shown.length)}` : "No tensor matches";
  // A button with the disabled attribute would lose the focus.
  $("#previous").ariaDisabled = page === 0;
  $("#next").ariaDisabled = first + PAGE_ROWS >= table.shown.length;
}

function showTensors(tensors) {
  Object.assign(table, { tensors, cell: null });
  sortTensors();
}

// Lists only cell.tensors, and focuses the button that undoes that.
function openCell(cell) {
  table.cell = cell;
  $("#search").value = "";
  filterTensors();
  $("#cell").focus({ preventScroll: true });
  $("#cell").scrollIntoView({ block: "center" });
}

function closeCell() {
  table.cell.node.focus();
  table.cell = null;
  filterTensors();
}

function initTensorTable() {
  $("#tensors thead").append(createElement("tr", {}, ...COLUMNS.map((column) =>
    createElement("th", { className: getCellClass(column) }, createElement("button", { onclick: () => sortBy(column) }, column.title)))));
  $("#search").oninput = filterTensors;
  $("#cell").onclick = closeCell;
  $("#previous").onclick = () => showPage(table.page - 1);
  $("#next").onclick = () => showPage(table.page + 1);
  table.column = COLUMNS.at(-1);
}

