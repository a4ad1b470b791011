#include "tools/report/inside.h"

namespace firesteel::report {
namespace {

constexpr std::string_view kData = R"js(
const element = (id) => document.getElementById(id);
const canvas = element("cubes"), pen = canvas.getContext("2d");
const styleOf = (name) => getComputedStyle(canvas).getPropertyValue(name);
const clamp = (x, low, high) => Math.min(Math.max(x, low), high);

// The axes of a cube, and for each wall the axes of its rows and columns and the one across it.
const ROW = 0, COLUMN = 1, DEPTH = 2, AXES = [ROW, COLUMN, DEPTH];
const WALLS = [[ROW, DEPTH, COLUMN], [DEPTH, COLUMN, ROW], [ROW, COLUMN, DEPTH]], RESULT = 2;
const WALL_NAMES = [["left", "right", "result"], ["queries", "keys", "scores"],
                    ["weights", "values", "result"]];
const ROLE_NAMES = ["", " scores", " values"];
const NEGATIVE = [0, 114, 178], POSITIVE = [213, 94, 0], NOT_FINITE = [255, 0, 200];
const threadColour = (thread) =>
  ["#009e73", "#9b4fd0", "#c9a400", "#e0457b"][thread] ?? `hsl(${thread * 47} 60% 45%)`;
const SECONDS_FOR_A_STEP = 4;

function fromBfloat16(digits) {
  const bytes = atob(digits), bits = new Uint32Array(bytes.length / 2);
  for (let i = 0; i < bits.length; i++) {
    bits[i] = bytes.charCodeAt(2 * i) << 16 | bytes.charCodeAt(2 * i + 1) << 24;
  }
  return new Float32Array(bits.buffer);
}

const cubes = [...element("products").children].map((item) => {
  const cube = JSON.parse(item.dataset.cube), place = item.firstElementChild.textContent;
  const title = place.slice(place.includes(" in ") ? place.indexOf(" in ") + 4 : 0);
  return {...cube, item, title, faces: cube.faces.map(fromBfloat16)};
});

// Colour gives the sign, and opacity the size. The largest 2% are all opaque.
function paint(cube, wall) {
  const [height, width] = WALLS[wall].map((axis) => cube.samples[axis]), count = height * width;
  const values = cube.faces[wall].subarray(cube.matrix * count, (cube.matrix + 1) * count);
  const sizes = values.filter((x) => x && isFinite(x)).map(Math.abs).sort();
  const full = sizes[Math.floor(0.98 * sizes.length)] ?? 1, pixels = new ImageData(width, height);
  values.forEach((x, i) => {
    const opacity = 255 * (Math.abs(x) / full) ** 0.8;
    pixels.data.set(isFinite(x) ? [...(x < 0 ? NEGATIVE : POSITIVE), opacity]
                                : [...NOT_FINITE, 255], 4 * i);
  });
  const image = Object.assign(document.createElement("canvas"), {width, height});
  image.getContext("2d").putImageData(pixels, 0, 0);
  return {values, image};
}
)js";

constexpr std::string_view kSchedule = R"js(
// A box is a range for each axis.

const ownerOf = ({tasks, threads}, task) => Math.ceil((task + 1) * threads / tasks) - 1;
const volumeOf = (box) => box.reduce((volume, [first, end]) => volume * (end - first), 1);

// Gives each block its start and end, as shares of the whole. Steps follow each other, but a
// thread takes each task through all kernels of a chain, and both halves of an attention.
function planTime(shown) {
  const stages = new Map();
  for (const cube of shown) {
    cube.blocks = (cube.tiling?.blocks ?? []).filter((own) => own[2] === cube.matrix).map(
      ([task, turn, , ...ends]) => ({cube, task, turn, thread: ownerOf(cube.tiling, task),
                                     box: AXES.map((axis) => ends.slice(2 * axis, 2 * axis + 2))}));
    if (!cube.tiling) continue;
    const key = cube.program * 1e6 + cube.tiling.firstStep;
    stages.set(key, (stages.get(key) ?? []).concat(cube.blocks));
  }
  [...stages.keys()].sort((a, b) => a - b).forEach((key, number) => {
    const blocks = stages.get(key).sort((a, b) => a.task - b.task || a.cube.step - b.cube.step ||
                                                  a.turn - b.turn || a.cube.role - b.cube.role);
    const clocks = new Map();
    for (const block of blocks) {
      block.start = clocks.get(block.thread) ?? 0;
      clocks.set(block.thread, block.end = block.start + volumeOf(block.box));
    }
    const length = Math.max(...clocks.values());
    for (const block of blocks) {
      for (const end of ["start", "end"]) block[end] = (number + block[end] / length) / stages.size;
    }
  });
  return stages.size;
}

// The tile that a block has come to, and the boxes of those before it.
function progressOf(block, time) {
  const [rows, columns] = [block.cube.tiling.rowEdges, block.cube.tiling.columnEdges].map(
    (all, axis) => {
      const [first, end] = block.box[axis];
      return [first, ...all.filter((edge) => edge > first && edge < end), end];
    });
  const across = columns.length - 1, count = (rows.length - 1) * across;
  const share = (time - block.start) / (block.end - block.start);
  const done = Math.min(Math.floor(count * share), count - 1);
  const i = Math.floor(done / across), j = done % across;
  const box = (a, b, c, d) => [[rows[a], rows[b]], [columns[c], columns[d]], block.box[DEPTH]];
  return {tile: box(i, i + 1, j, j + 1), before: [box(0, i, 0, across), box(i, i + 1, 0, j)]};
}
)js";

// The projection is parallel, so each wall is one affine image on a plain canvas.
constexpr std::string_view kScene = R"js(
// On the screen, rows run down, columns to the right and the depth towards the viewer.

const view = {yaw: 0.62, pitch: 0.42, zoom: 1, pan: [0, 0], focus: null};
let shown = [], stageCount = 0, camera = null;

function axesOnScreen() {
  const {sin, cos} = Math, {yaw, pitch} = view;  // Each has x, y and its nearness.
  return [[0, cos(pitch), -sin(pitch)],
          [cos(yaw), sin(yaw) * sin(pitch), sin(yaw) * cos(pitch)],
          [-sin(yaw), cos(yaw) * sin(pitch), cos(yaw) * cos(pitch)]];
}

const producerOf = (cube, wall) =>
  shown.find((own) => own.program === cube.program && own.position === cube.producers[wall]);

// Cubes stand in reading order, each in a cell of side 1 and turning about its own middle. Sides
// are drawn nearer to equal than they are, unless true proportions are asked for.
function layOut(room) {
  const isTrue = element("proportions").checked;
  for (const cube of shown) cube.sides = cube.sizes.map((size) => isTrue ? size : size ** 0.4);
  const largest = Math.max(...shown.map((cube) => Math.hypot(...cube.sides)));
  const gridOf = (across) => [across, Math.ceil(shown.length / across)];
  const grid = shown.map((_, i) => gridOf(i + 1)).reduce(
    (best, own) => fit(room, own) > fit(room, best) ? own : best);
  shown.forEach((cube, i) => {
    const diagonal = Math.hypot(...cube.sides);
    const wanted = (diagonal / largest) ** (isTrue ? 1 : 0.2);
    cube.sides = cube.sides.map((side) => side / diagonal * wanted);
    cube.middle = [i % grid[0] + 0.5, Math.floor(i / grid[0]) + 0.56];
  });
  return grid;
}

const fit = (room, size) => Math.min(room[0] / size[0], room[1] / size[1]);

function aim() {
  const room = [canvas.clientWidth, canvas.clientHeight], whole = layOut(room), {focus} = view;
  const size = focus ? whole.map(() => 1.05 * Math.hypot(...focus.sides)) : whole;
  const middle = focus?.middle ?? whole.map((side) => side / 2);
  const scale = 0.97 * view.zoom * fit(room, size);
  camera = {scale, axes: axesOnScreen(),
            origin: [0, 1].map((i) => room[i] / 2 + view.pan[i] - scale * middle[i])};
}

// `at` counts elements along each axis.
const project = (cube, at) => [0, 1].map((i) => camera.origin[i] + camera.scale * AXES.reduce(
  (sum, axis) =>
    sum + camera.axes[axis][i] * (at[axis] / cube.sizes[axis] - 0.5) * cube.sides[axis],
  cube.middle[i]));

// Of two opposite walls the far one is drawn, so that the inside stays open.
function onWall(cube, wall, row, column) {
  const [down, along, across] = WALLS[wall];
  const far = camera.axes[across][2] > 0 ? 0 : cube.sizes[across];
  return project(cube, {[down]: row, [along]: column, [across]: far});
}

// From the unit square to the wall on the screen.
function wallMatrix(cube, wall) {
  const [height, width] = WALLS[wall].map((axis) => cube.sizes[axis]);
  const [x, y] = onWall(cube, wall, 0, 0);
  const [a, b] = onWall(cube, wall, 0, width), [c, d] = onWall(cube, wall, height, 0);
  return new DOMMatrix([a - x, b - y, c - x, d - y, x, y]);
}

function polygon(corners, path = new Path2D()) {
  corners.forEach((corner, i) => i ? path.lineTo(...corner) : path.moveTo(...corner));
  path.closePath();
  return path;
}

const cornersOf = (a, b) => [[a[0], b[0]], [a[0], b[1]], [a[1], b[1]], [a[1], b[0]]];
const wholeOf = (cube) => cube.sizes.map((size) => [0, size]);
const shadowOf = (cube, wall, box, path) => polygon(
  cornersOf(box[WALLS[wall][0]], box[WALLS[wall][1]]).map((at) => onWall(cube, wall, ...at)), path);
)js";

constexpr std::string_view kDrawing = R"js(
function ink(path, colour, {fill = 0, stroke = 0, width = 1}) {
  Object.assign(pen, {fillStyle: colour, strokeStyle: colour, lineWidth: width, globalAlpha: fill});
  if (fill) pen.fill(path);
  pen.globalAlpha = stroke;
  if (stroke) pen.stroke(path);
  pen.globalAlpha = 1;
}

function write(words, [x, y], colour, font = "12px", room = undefined) {
  Object.assign(pen, {font: `${font} ${styleOf("font-family")}`, textAlign: "center",
                      fillStyle: styleOf(colour), strokeStyle: styleOf("--page"), lineWidth: 3});
  pen.strokeText(words, x, y, room);
  pen.fillText(words, x, y, room);
}

function drawValues(cube, wall, opacity, region) {
  const {a, b, c, d, e, f} = wallMatrix(cube, wall), {image} = cube.walls[wall];
  pen.save();
  if (region) pen.clip(region);
  pen.transform(a, b, c, d, e, f);
  pen.imageSmoothingEnabled = Math.hypot(a, b) < image.width;
  pen.globalAlpha = opacity;
  pen.drawImage(image, 0, 0, 1, 1);
  pen.restore();
}

function drawBox(cube, box, colour, style) {
  for (const [down, along, across] of WALLS) {
    for (const side of box[across]) {
      const corners = cornersOf(box[down], box[along]).map(
        ([i, j]) => project(cube, {[down]: i, [along]: j, [across]: side}));
      ink(polygon(corners), colour, style);
    }
  }
}

// A block's thread shows on the result's rim, and also around it if that hides few values.
function drawOwner({cube, box, thread}) {
  const corners = cornersOf(box[ROW], box[COLUMN]).map((at) => onWall(cube, RESULT, ...at));
  const isOnRim = [box[ROW][0] === 0, box[COLUMN][1] === cube.sizes[COLUMN],
                   box[ROW][1] === cube.sizes[ROW], box[COLUMN][0] === 0];
  const sides = corners.map((corner, i) => [corner, corners[(i + 1) % 4]]);
  if (sides.every(([a, b]) => Math.hypot(a[0] - b[0], a[1] - b[1]) > 10)) {
    ink(polygon(corners), threadColour(thread), {stroke: 0.7});
  }
  for (const side of sides.filter((_, i) => isOnRim[i])) {
    ink(polygon(side), threadColour(thread), {stroke: 1, width: 2.5});
  }
}

function drawCube(cube, time) {
  const done = new Path2D(), active = [], begun = cube.blocks.filter((own) => own.start < time);
  for (const block of begun) {
    const progress = time < block.end ? progressOf(block, time) : {before: [block.box]};
    if (progress.tile) active.push({...block, tile: progress.tile});
    for (const box of progress.before) shadowOf(cube, RESULT, box, done);
  }
  const isFinished = cube.blocks.every((block) => block.end <= time);
  WALLS.forEach((_, wall) => {
    ink(shadowOf(cube, wall, wholeOf(cube)), styleOf("--card"), {fill: 1});
    const isPartial = wall === RESULT && !isFinished;
    if (isPartial) drawValues(cube, wall, 0.12);
    drawValues(cube, wall, 1, isPartial ? done : null);
  });
  for (const block of begun) drawOwner(block);
  drawBox(cube, wholeOf(cube), styleOf("--faint"), {stroke: 0.35});
  for (const {box, tile, thread} of active) {
    const colour = threadColour(thread);
    drawBox(cube, box, colour, {fill: 0.05, stroke: 0.5});
    WALLS.forEach((_, wall) => ink(shadowOf(cube, wall, tile), colour, {fill: 0.45}));
    drawBox(cube, tile, colour, {fill: 0.5, stroke: 1});
  }
  return active;
}

// Titles drop the modules that all of them share.
function titleOf(cube) {
  const parts = cube.title.split(".");
  const isShared = (length) => shown.every((own) => `${own.title}.`.startsWith(
    `${parts.slice(0, length).join(".")}.`));
  let shared = 0;
  while (shared < parts.length - 1 && !cube.title.includes(":") && isShared(shared + 1)) shared++;
  return `${cubes.indexOf(cube) + 1}. ${parts.slice(shared).join(".")}${ROLE_NAMES[cube.role]}`;
}

const middleOf = (cube, wall) =>
  onWall(cube, wall, ...WALLS[wall].slice(0, 2).map((axis) => cube.sizes[axis] / 2));

function drawLabels(cube) {
  const [x] = project(cube, cube.sizes.map((size) => size / 2));
  const top = Math.min(...[0, 1, 2, 3, 4, 5, 6, 7].map(
    (bits) => project(cube, cube.sizes.map((size, axis) => size * (bits >> axis & 1)))[1]));
  const room = camera.scale, [rows, columns, depth] = cube.sizes;
  write(titleOf(cube), [x, top - 21], "--ink", "bold 12px", room);
  write(`${rows}×${depth} @ ${depth}×${columns}`, [x, top - 7], "--faint", "12px", room);
  if (camera.scale < 220) return;
  WALL_NAMES[cube.role].forEach((name, wall) => {
    const producer = cubes.indexOf(producerOf(cube, wall)) + 1;
    write(producer ? `${name}, from ${producer}` : name, middleOf(cube, wall), "--ink");
  });
}

function draw() {
  const ratio = devicePixelRatio;
  Object.assign(canvas, {width: canvas.clientWidth * ratio, height: canvas.clientHeight * ratio});
  pen.scale(ratio, ratio);
  pen.lineJoin = "round";
  aim();
  const active = shown.flatMap((cube) => drawCube(cube, element("time").valueAsNumber));
  shown.forEach(drawLabels);
  element("reading").value = active.slice(0, 2).map(({cube, thread, task, tile}) =>
    `thread ${thread}: product ${cubes.indexOf(cube) + 1}, task ${task}, a tile of ` +
    tile.slice(0, 2).map(([first, end]) => end - first).join("×")).join("; ");
}

function read(x, y) {
  for (const cube of shown) {
    for (const [wall, axes] of WALLS.entries()) {
      const point = wallMatrix(cube, wall).inverse().transformPoint({x, y});
      if (![point.x, point.y].every((share) => share >= 0 && share < 1)) continue;
      const [i, j] = [point.y, point.x].map((share, n) =>
        Math.floor(share * cube.samples[axes[n]]));
      const index = [i, j].map((own, n) =>
        Math.floor(own * cube.sizes[axes[n]] / cube.samples[axes[n]]));
      const value = cube.walls[wall].values[i * cube.samples[axes[1]] + j];
      return {cube, words: `${titleOf(cube)}: ${WALL_NAMES[cube.role][wall]}[${index.join(", ")}]` +
                           ` = ${value.toPrecision(3)}`};
    }
  }
  return null;
}
)js";

constexpr std::string_view kControls = R"js(
function showMatrix() {
  for (const cube of shown) {
    cube.matrix = clamp(element("matrix").selectedIndex, 0, cube.matrices - 1);
    cube.walls = WALLS.map((_, wall) => paint(cube, wall));
  }
  stageCount = planTime(shown);
  element("play").disabled = element("time").disabled = !stageCount;
  draw();
}

function look(focus) {
  Object.assign(view, {focus, zoom: 1, pan: [0, 0]});
  draw();
}

function showChoice() {
  shown = cubes.filter((cube) => cube.choices.includes(element("choice").selectedIndex));
  cubes.forEach((cube, i) =>
    Object.assign(cube.item, {hidden: !shown.includes(cube), value: i + 1}));
  const {matrices, batch, role} = shown.reduce((a, b) => b.batch > a.batch ? b : a);
  element("matrix").replaceChildren(...Array.from({length: matrices},
    (_, i) => new Option(`${role ? "Head" : "Matrix"} ${i} of ${batch}`)));
  element("matrix").hidden = matrices < 2;
  const threads = Math.max(...shown.map((cube) => cube.tiling?.threads ?? 0));
  const keys = [[`rgb(${NEGATIVE})`, "negative"], [`rgb(${POSITIVE})`, "positive"],
                ...Array.from({length: Math.min(threads, 8)},
                              (_, i) => [threadColour(i), `thread ${i}`])];
  element("legend").replaceChildren(...keys.flatMap(([colour, words]) => {
    const swatch = document.createElement("i");
    swatch.style.background = colour;
    return [swatch, words];
  }));
  Object.assign(view, {focus: null, zoom: 1, pan: [0, 0]});
  showMatrix();
}

// The slider rounds, so slow play keeps its own time.
let player = null;
function pause() {
  cancelAnimationFrame(player);
  player = null;
  element("play").textContent = "Play";
}

function play(time, before = null) {
  player = requestAnimationFrame((now) => {
    const seconds = (now - (before ?? now)) / 1000 * 2 ** element("speed").valueAsNumber;
    element("time").value = time += seconds / (SECONDS_FOR_A_STEP * Math.max(stageCount, 1));
    draw();
    time < 1 ? play(time, now) : pause();
  });
}

function turn(right, down) {
  view.yaw -= right / 150;
  view.pitch = clamp(view.pitch + down / 150, -1.5, 1.5);
}

// The point at `x` and `y` from the middle stays where it is.
function zoom(factor, x = 0, y = 0) {
  const old = view.zoom;
  view.zoom = clamp(old * factor, 0.3, 200);
  view.pan = [x, y].map((at, i) => at + (view.pan[i] - at) * view.zoom / old);
}

const on = (id, kind, act) => element(id).addEventListener(kind, act, {passive: false});
on("choice", "change", showChoice);
on("matrix", "change", showMatrix);
on("proportions", "change", draw);
on("whole", "click", () => look(null));
on("time", "input", () => { pause(); draw(); });
on("play", "click", () => {
  if (player !== null) return pause();
  element("play").textContent = "Pause";
  play(element("time").valueAsNumber % 1);
});
let dragged = null;
on("cubes", "pointerdown", (event) => {
  dragged = event;
  canvas.setPointerCapture(event.pointerId);
});
on("cubes", "lostpointercapture", () => { dragged = null; });
on("cubes", "pointermove", (event) => {
  if (!dragged) {
    element("reading").value = read(event.offsetX, event.offsetY)?.words ?? "";
    return;
  }
  const moved = [event.clientX - dragged.clientX, event.clientY - dragged.clientY];
  event.shiftKey ? view.pan = view.pan.map((at, i) => at + moved[i]) : turn(...moved);
  dragged = event;
  draw();
});
on("cubes", "dblclick", (event) => look(read(event.offsetX, event.offsetY)?.cube ?? null));
on("cubes", "wheel", (event) => {
  event.preventDefault();
  zoom(1.002 ** -(event.deltaY * (event.deltaMode ? 30 : 1)),
       event.offsetX - canvas.clientWidth / 2, event.offsetY - canvas.clientHeight / 2);
  draw();
});
on("cubes", "keydown", (event) => {
  const ways = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]};
  const way = ways[event.key];
  const factor = {"+": 1.25, "=": 1.25, "-": 0.8}[event.key];
  if ((!way && !factor) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  way ? turn(15 * way[0], 15 * way[1]) : zoom(factor);
  draw();
});
for (const cube of cubes) cube.item.firstElementChild.addEventListener("click", () => look(cube));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
showChoice();
new ResizeObserver(draw).observe(canvas);
)js";

}  // namespace

Html inside_style() {
  return {R"css(
#inside .controls { display: flex; flex-wrap: wrap; align-items: center; gap: 4px 12px;
  font-size: 13px; }
#inside select, #inside button { max-width: 280px; font: inherit; }
#inside label input { max-width: 80px; vertical-align: middle; }
#play { width: 58px; }
#time { flex: 1; min-width: 120px; }
#cubes { display: block; width: 100%; height: 600px; margin: 8px 0; border-radius: 6px;
  background: var(--page); cursor: grab; touch-action: none; }
#legend i { display: inline-block; width: 10px; height: 10px; margin: 0 4px 0 10px; }
#reading { margin-left: auto; min-height: 1.4em; }
#products { margin: 6px 0 0; padding-left: 24px; font-size: 13px; }
#products button { max-width: 100%; padding: 0 8px 0 0; border: 0; background: none;
  color: var(--ink); cursor: zoom-in; text-align: left; }
)css"};
}

Html inside_script() {
  return {text("(() => {{{}{}{}{}{}}})();", kData, kSchedule, kScene, kDrawing, kControls)};
}

}  // namespace firesteel::report
