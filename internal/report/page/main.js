// Reads the embedded data and starts the page.

// rank is the index in qfs's sort order, most severe first.
function readTensors(view) {
  const rows = JSON.parse(document.querySelectorAll("script.rows")[view.index].textContent);
  return rows.map(([name, severity, a, b, values, error, maxAbs, cosine, flushed, nonFinite, finding, rankingError], rank) => ({
    name, severity, a, b, values, error, maxAbs, cosine, flushed, nonFinite, finding, rankingError, rank,
  }));
}

function showView(view) {
  const tensors = readTensors(view);
  markSelectedView(view);
  showSummary(view);
  drawHeatMap(tensors);
  showTensors(tensors);
}

function initPage() {
  const views = JSON.parse($("#views").textContent).map((view, index) => ({ ...view, index }));
  if (views.length > 1) initViewComparison(views);
  initTensorTable();
  showView(views[0]);
}

initPage();
