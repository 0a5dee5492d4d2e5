// The colors of the heat map. A cell gets a level from 0 to 1, which page.css maps to
// more contrast with the background in both color schemes.

// Returns a log scale that spans at least a factor of two: on a narrower scale, noise
// would look like a pattern. An infinite error is null, and has level 1.
function createColorScale(errors) {
  const finiteErrors = errors.filter((error) => error > 0);
  const [minError, maxError] = [Math.min(...finiteErrors), Math.max(...finiteErrors)];
  const middle = Math.sqrt(minError * maxError);
  const span = Math.log(Math.max(2, maxError / minError));
  const getLevel = (error) => (error > 0 ? 0.5 + Math.log(error / middle) / span : Number(error === null));
  return { bounds: finiteErrors.length ? [...new Set([minError, maxError])] : [], getLevel };
}

// Returns a scale per severity, so that one outlier does not flatten the other cells.
function createColorScales(tensors) {
  return SEVERITIES.map((_, severity) =>
    createColorScale(tensors.filter((tensor) => tensor.severity === severity).map((tensor) => tensor.rankingError)));
}

function colorCell(node, { severity, rankingError }, scales) {
  node.classList.add(`cell-${SEVERITIES[severity]}`);
  node.textContent = ["", "", "!", "×"][severity];
  node.style.setProperty("--level", scales[severity].getLevel(rankingError).toFixed(3));
  return node;
}

function drawLegend(scales) {
  const createEntry = (text, severity, rankingError = null) =>
    createElement("span", {}, colorCell(createElement("span", { className: "swatch" }), { severity, rankingError }, scales), text);
  const createRange = (prefix, severity) => scales[severity].bounds.map((error) => createEntry(prefix + formatFloat(error), severity, error));
  $("#legend").replaceChildren(createEntry("equal", 0), ...createRange("", 1), ...createRange("outlier ", 2), createEntry("mismatch", 3));
}

