// The chart of size against error. It is laid out in CSS pixels, so text keeps its size.

const MARGIN = { left: 60, right: 20, top: 28, bottom: 44 };
const MIN_CHART_HEIGHT = 380;
const AREA_PER_LABEL = 22000;
const POINT_CLEARANCE = 9;
const CLICK_RADIUS = 16;
const LABEL_GRID_STEP = 4;

// Returns about count ticks that cover the range, in steps of 1, 2 or 5 times a power of ten.
function computeTicks(minValue, maxValue, count) {
  const minStep = (maxValue - minValue || 1) / count;
  const power = 10 ** Math.floor(Math.log10(minStep));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= minStep);
  const first = Math.floor(minValue / step);
  const length = Math.max(2, Math.ceil(maxValue / step) - first + 1);
  return Array.from({ length }, (_, i) => Number(((first + i) * step).toPrecision(6)));
}

const createLinearScale = (ticks, start, end) => (value) => start + ((end - start) * (value - ticks[0])) / (ticks.at(-1) - ticks[0]);

// Returns the marks of both axes, and a function from a view to its position.
function createAxes(views, width, height) {
  const [left, right, top, bottom] = [MARGIN.left, width - MARGIN.right, MARGIN.top, height - MARGIN.bottom];
  const power = Math.min(4, Math.floor(Math.log10(views.at(-1).size) / 3));
  const [minSize, maxSize] = [views[0].size / 1000 ** power, views.at(-1).size / 1000 ** power];
  const padding = Math.max(maxSize - minSize, maxSize / 20) / 20;
  const sizes = computeTicks(Math.max(0, minSize - padding), maxSize + padding, width / 90);
  const errors = computeTicks(0, Math.max(...views.map((view) => view.error)), 6);
  const [scaleX, scaleY] = [createLinearScale(sizes, left, right), createLinearScale(errors, bottom, top)];
  const createText = (position, text, anchor = "middle") => createSvgElement("text", { ...position, "text-anchor": anchor }, text);
  const formatTick = (error) => (String(error).length > 6 ? error.toExponential() : error);
  const marks = [
    ...errors.map((error) => createSvgElement("line", { x1: left, x2: right, y1: scaleY(error), y2: scaleY(error) })),
    ...errors.map((error) => createText({ x: left - 8, y: scaleY(error) + 4 }, formatTick(error), "end")),
    ...sizes.map((size) => createText({ x: scaleX(size), y: bottom + 20 }, size)),
    createText({ x: (left + right) / 2, y: bottom + 38 }, `size (${["B", "kB", "MB", "GB", "TB"][power]})`),
    createText({ x: 0, y: 12 }, "relative error", "start"),
  ];
  return { marks, locateView: (view) => ({ x: scaleX(view.size / 1000 ** power), y: scaleY(view.error) }) };
}

const boxesOverlap = (a, b) => a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
const findNearestPosition = (box, point) => ({ x: clamp(point.x, box.x, box.x + box.width), y: clamp(point.y, box.y, box.y + box.height) });
const getDistance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

// Returns the box nearest to point that is inside the plot and overlaps no obstacle, or null.
function findLabelBox(point, obstacles, chartWidth, chartHeight) {
  const [width, height] = [point.label.offsetWidth + 1, point.label.offsetHeight + 1];
  let [bestBox, minCost] = [null, Infinity];
  for (let y = MARGIN.top; y + height <= chartHeight - MARGIN.bottom + POINT_CLEARANCE; y += LABEL_GRID_STEP) {
    for (let x = MARGIN.left; x + width <= chartWidth; x += LABEL_GRID_STEP) {
      const box = { x, y, width, height };
      // Prefer the point's own line, and its right side.
      const cost = getDistance(findNearestPosition(box, point), point) + Math.abs(y + height / 2 - point.y) / 2 + (x < point.x ? 4 : 0);
      if (cost < minCost && !obstacles.some((obstacle) => boxesOverlap(box, obstacle))) [bestBox, minCost] = [box, cost];
    }
  }
  return bestBox;
}

// Sets the box of each point's label, and reports whether all labels fit.
function placeLabels(points, width, height) {
  const size = 2 * POINT_CLEARANCE;
  const obstacles = points.map(({ x, y }) => ({ x: x - POINT_CLEARANCE, y: y - POINT_CLEARANCE, width: size, height: size }));
  return points.toSorted((a, b) => a.y - b.y).every((point) => {
    point.box = findLabelBox(point, obstacles, width, height);
    obstacles.push(point.box);
    return point.box !== null;
  });
}

function drawChart(points, width, height) {
  const { marks, locateView } = createAxes(points.map((point) => point.view), width, height);
  for (const point of points) Object.assign(point, locateView(point.view));
  if (!placeLabels(points, width, height)) return drawChart(points, width, height * 1.25);

  const frontier = points.filter((point) => point.view.isBest).map(({ x, y }) => `${x},${y}`);
  marks.push(createSvgElement("polyline", { points: frontier.join(" ") }));
  for (const { x, y, box, label, circle } of points) {
    const end = findNearestPosition(box, { x, y });
    marks.push(createSvgElement("line", { class: "leader", x1: x, y1: y, x2: end.x, y2: end.y }));
    circle.setAttribute("transform", `translate(${x} ${y})`);
    label.style.translate = `${box.x}px ${box.y}px`;
  }
  $("#chart").style.height = `${height}px`;
  $("#chart svg").replaceChildren(...marks, ...points.map((point) => point.circle));
}

// Points can overlap, so a click selects the nearest center instead of the topmost circle.
function selectNearestPoint(points, event) {
  const { left, top } = $("#chart").getBoundingClientRect();
  const click = { x: event.clientX - left, y: event.clientY - top };
  const [nearest] = points.toSorted((a, b) => getDistance(a, click) - getDistance(b, click));
  if (getDistance(nearest, click) > CLICK_RADIUS) return;
  nearest.label.focus({ preventScroll: true });
  nearest.label.click();
}

// views are sorted by size, and each has a finite error.
function initChart(views) {
  const points = views.map((view) => ({
    view,
    label: createViewButton(view, view.partialShare ? `${view.shortLabel} (${view.partialShare} converted)` : view.shortLabel),
    circle: createSvgElement("circle", { r: 5, class: view.isBest ? "best" : "", "data-view": view.index }),
  }));
  $("#chart").append(...points.map((point) => point.label));
  $("#chart svg").onclick = (event) => selectNearestPoint(points, event);
  let drawnWidth = 0;
  const drawOnResize = () => {
    const width = $("#chart").clientWidth;
    if (width !== drawnWidth && width >= 200) drawChart(points, (drawnWidth = width), Math.max(MIN_CHART_HEIGHT, (points.length * AREA_PER_LABEL) / width));
  };
  // A scroll bar changes the width without a resize event. The callback is deferred
  // because it changes the observed height.
  new ResizeObserver(() => requestAnimationFrame(drawOnResize)).observe($("#chart"));
  drawOnResize();
}

