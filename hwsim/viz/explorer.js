"use strict";

const byId = (id) => document.getElementById(id);
const model = JSON.parse(byId("data").textContent);
const SWIZZLES = [0, 128, 64, 32];
const AXIS = 16;
const hex = (number) => "0x" + number.toString(16);
const range = (count) => Array.from({ length: count }, (_, i) => i);

let op, descriptors, memory, views;
let selected = { name: "d", row: 0, col: 0 };

// The page must do these two itself, for pasted descriptors. A test holds them equal to the Python model.
function decode(text) {
  const digits = text.trim().toLowerCase().replace(/[_']|u?l{0,2}$|u64$/g, "");
  const assigned = 0xc00e3fff3fff3fffn;
  let readings = [];
  if (/^[1-9][0-9]{15}$/.test(digits)) readings = [BigInt("0x" + digits), BigInt(digits)].filter((x) => !(x & ~assigned));
  else if (/^-?[0-9]{1,20}$/.test(digits) && !/^0[0-9]{15}$/.test(digits)) readings = [BigInt(digits)];
  else if (/^(0x)?[0-9a-f]{1,20}$/.test(digits)) readings = [BigInt("0x" + digits.replace("0x", ""))];
  if (readings.length !== 1 || readings[0] >= 2n ** 64n || readings[0] < -(2n ** 63n)) return null;
  const bits = BigInt.asUintN(64, readings[0]);
  const field = (low, mask) => Number((bits >> low) & mask);
  const [start, lbo, sbo] = [0n, 16n, 32n].map((low) => 16 * field(low, 0x3fffn));
  return { start, lbo, sbo, baseOffset: field(49n, 7n), swizzle: SWIZZLES[field(62n, 3n)], stray: !!(bits & ~assigned) };
}

function addressOf(descriptor, major, bits, row, k) {
  const { start, lbo, sbo, baseOffset, swizzle } = descriptor;
  const width = swizzle || 16;
  const [line, byte] = major === "K" ? [row, (k * bits) >> 3] : [k, (row * bits) >> 3];
  const [lineStep, stretchStep] = major === "MN" && !swizzle ? [lbo, sbo] : [sbo, lbo];
  const linear = start + (line >> 3) * lineStep + (line & 7) * width + Math.floor(byte / width) * stretchStep + (byte % width);
  return linear ^ ((((linear >> 7) - baseOffset) & (width / 16 - 1)) << 4);
}

const shapeOf = (name) => ({ a: [op.m, op.k], b: [op.k, op.n], d: [op.m, op.n] })[name];

function address(name, row, col) {
  const [line, k] = name === "a" ? [row, col] : [col, row];
  return descriptors[name] && addressOf(descriptors[name], byId("major").value, op.bits, line, k);
}

function holder(name, row, col) {
  const layout = model.layouts[op.layouts[name]];
  if (!layout) return null;
  layout.first ??= layout.elements.reduceRight((first, element, i) => ((first[element] = i), first), []);
  const index = layout.first[row * layout.shape[1] + col];
  const [position, word] = [(index % layout.values) * layout.bits, Math.max(32, layout.bits)];
  const low = position % word;
  return { thread: Math.floor(index / layout.values), register: Math.floor(position / word), bits: `${low + layout.bits - 1}:${low}` };
}

// Which elements lie in each 16 bytes, and the 128-byte rows that have any.
function mapMemory(name) {
  const chunks = new Map();
  const [rows, cols] = shapeOf(name);
  for (const row of range(rows))
    for (const col of range(cols)) {
      const chunk = address(name, row, col) >> 4;
      if (!chunks.has(chunk)) chunks.set(chunk, []);
      chunks.get(chunk).push({ name, row, col });
    }
  return { chunks, rows: [...new Set([...chunks.keys()].map((chunk) => chunk >> 3))].sort((x, y) => x - y) };
}

function isLinked(name, row, col) {
  if (selected.name === "d") return name === "a" ? row === selected.row : name === "b" && col === selected.col;
  return name === "d" && (selected.name === "a" ? row === selected.row : col === selected.col);
}

function matrixView(name) {
  const [rows, cols] = shapeOf(name);
  const width = Math.max(4, Math.min(24, Math.floor((name === "a" ? 384 : 1024) / cols)));
  const cell = (row, col) => {
    const thread = holder(name, row, col)?.thread;
    const chosen = selected.name === name;
    return {
      fill: thread === undefined ? address(name, row, col) >> 4 : thread,
      label: thread ?? (address(name, row, col) >> 2) & 31,
      ring: chosen && row === selected.row && col === selected.col,
      dot: thread !== undefined && thread === holder(selected.name, selected.row, selected.col)?.thread && chosen,
      frame: isLinked(name, row, col),
    };
  };
  return { rows, cols, width, height: rows > 64 ? 3 : 13, left: 26, cell, rowName: String, colName: String, pick: (row, col) => ({ name, row, col }) };
}

function memoryView() {
  const name = selected.name === "b" ? "b" : "a";
  const { chunks, rows } = memory[name];
  const held = (row, col) => chunks.get(8 * rows[row] + col) ?? [];
  const cell = (row, col) => {
    const elements = held(row, col);
    if (!elements.length) return { label: "" };
    const shared = elements.length > 128 / op.bits;
    return {
      fill: name === "a" ? elements[0].row : elements[0].col,
      label: `${elements[0].row},${elements[0].col}${shared ? "!" : ""}`,
      ring: selected.name === name && elements.some((x) => x.row === selected.row && x.col === selected.col),
      frame: elements.some((x) => isLinked(name, x.row, x.col)),
    };
  };
  byId("caption-memory").textContent =
    `Shared memory of ${name.toUpperCase()}: each 16 bytes by their first element, under their first bank. ! marks overlap.`;
  return { rows: rows.length, cols: 8, width: 46, height: 13, left: 52, cell, rowName: (i) => hex(128 * rows[i]), colName: (j) => 4 * j, pick: (row, col) => held(row, col)[0] };
}

function draw(id, view) {
  const canvas = byId(id);
  const theme = (name) => getComputedStyle(canvas).getPropertyValue(name).trim();
  const [fills, ink, faint, blank] = [theme("--fills").split(" "), theme("--ink"), theme("--faint"), theme("--blank")];
  const { width, height, left } = view;
  const size = [left + view.cols * width + 4, AXIS + view.rows * height + 4];
  [canvas.width, canvas.height] = size.map((x) => x * devicePixelRatio);
  [canvas.style.width, canvas.style.height] = size.map((x) => x + "px");
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: "10px ui-monospace, monospace", textBaseline: "middle", textAlign: "center", fillStyle: faint, strokeStyle: ink });
  for (const col of range(view.cols)) if (width > 15 || col % 8 === 0) pen.fillText(view.colName(col), left + (col + 0.5) * width, AXIS / 2);
  for (const row of range(view.rows)) if (height > 9 || row % 8 === 0) pen.fillText(view.rowName(row), left / 2, AXIS + (row + 0.5) * height);
  const rings = [];
  for (const row of range(view.rows))
    for (const col of range(view.cols)) {
      const [cell, x, y] = [view.cell(row, col), left + col * width, AXIS + row * height];
      pen.fillStyle = cell.fill === undefined ? blank : fills[cell.fill % fills.length];
      pen.fillRect(x, y, width - 1, height - 1);
      pen.fillStyle = ink;
      if (width > 15 && height > 9) pen.fillText(cell.label, x + width / 2, y + height / 2);
      if (cell.dot) pen.fillRect(x, y, 4, 4);
      if (cell.frame) pen.strokeRect(x + 0.5, y + 0.5, width - 2, height - 2);
      if (cell.ring) rings.push([x - 2, y - 2, width + 3, height + 3]), (view.cursor = [row, col]);
    }
  Object.assign(pen, { lineWidth: 3, strokeStyle: theme("--alarm") });
  for (const ring of rings) pen.strokeRect(...ring);
}

function listed(numbers, spell = String) {
  const sorted = [...new Set(numbers)].sort((x, y) => x - y);
  return sorted.slice(0, 8).map(spell).join(", ") + (sorted.length > 8 ? ` and ${sorted.length - 8} more` : "");
}

function feeders(name, elements) {
  const holders = elements.map((at) => holder(name, ...at)).filter(Boolean);
  const inRegisters = `threads ${listed(holders.map((x) => x.thread))}, registers ${listed(holders.map((x) => x.register))}`;
  if (!descriptors[name]) return inRegisters;
  const inMemory = `the 16 bytes at ${listed(elements.map((at) => address(name, ...at) & ~15), hex)}`;
  return holders.length ? `${inMemory}; from registers, ${inRegisters}` : inMemory;
}

function describe() {
  const { name, row, col } = selected;
  const [held, at] = [holder(name, row, col), address(name, row, col)];
  const lines = [`${name.toUpperCase()}[${row}, ${col}]`];
  if (held) lines.push(`  thread ${held.thread} (warp ${held.thread >> 5}, lane ${held.thread & 31}), register ${held.register}, bits ${held.bits}`);
  if (descriptors[name]) lines.push(`  shared memory ${hex(at)}, bank ${(at >> 2) & 31}`);
  if (name === "d") {
    lines.push(`  fed by row ${row} of A: ${feeders("a", range(op.k).map((k) => [row, k]))}`);
    lines.push(`  and column ${col} of B: ${feeders("b", range(op.k).map((k) => [k, col]))}`);
  } else lines.push(`  feeds ${name === "a" ? `row ${row}` : `column ${col}`} of D`);
  return lines.join("\n");
}

function render() {
  const [rows, cols] = shapeOf(selected.name);
  selected = { name: selected.name, row: Math.min(selected.row, rows - 1), col: Math.min(selected.col, cols - 1) };
  views = { a: matrixView("a"), b: matrixView("b"), d: matrixView("d"), ...(descriptors.a && { memory: memoryView() }) };
  for (const [id, view] of Object.entries(views)) draw(id, view);
  byId("readout").textContent = describe();
}

// A text that is no descriptor leaves the last good one in use.
function readDescriptors() {
  for (const name of Object.keys(descriptors)) {
    const [input, meaning] = [byId("descriptor-" + name), byId("meaning-" + name)];
    const found = decode(input.value);
    input.setAttribute("aria-invalid", !found);
    if (!found) {
      meaning.textContent = `${name.toUpperCase()}: that is no descriptor. Paste a 64-bit number, such as 0x4000004000010040.`;
      continue;
    }
    const [lbo, sbo] = model.roles[`${found.swizzle} ${byId("major").value}`].map((role) => (role ? `over ${role}` : "unused"));
    meaning.textContent =
      `${name.toUpperCase()}: start ${hex(found.start)}; LBO ${found.lbo} bytes, ${lbo}; SBO ${found.sbo} bytes, ${sbo}; ` +
      `${found.swizzle ? found.swizzle + "B" : "no"} swizzle${found.baseOffset ? "; base offset " + found.baseOffset : ""}` +
      (found.stray ? ". It sets unassigned bits." : ".");
    descriptors[name] = found;
    memory[name] = mapMemory(name);
  }
  render();
}

function choose() {
  op = model.instructions[byId("instruction").value];
  const major = byId("major");
  major.options[1].disabled = !op.descriptors["0 MN"];
  if (major.options[1].disabled) major.value = "K";
  const usual = op.descriptors[`${byId("swizzle").value} ${major.value}`];
  for (const element of document.querySelectorAll(".wgmma")) element.hidden = !usual;
  [descriptors, memory] = [{ ...usual }, {}];
  for (const name in usual) byId("descriptor-" + name).value = usual[name];
  for (const name of "abd") {
    const by = name in op.layouts ? `by thread${usual && name === "a" ? ", if in registers" : ""}` : "by bank";
    byId("caption-" + name).textContent = `${name.toUpperCase()}, ${shapeOf(name).join(" x ")}, ${by}`;
  }
  readDescriptors();
}

function select(element) {
  if (!element || ["name", "row", "col"].every((key) => element[key] === selected[key])) return;
  selected = element;
  render();
}

function step(view, key) {
  const moves = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1], PageUp: [-8, 0], PageDown: [8, 0], Home: [0, -view.cols], End: [0, view.cols] };
  if (!moves[key]) return false;
  const clamp = (x, size) => Math.max(0, Math.min(size - 1, x));
  let [row, col] = view.cursor ?? [0, 0];
  for (let tries = 0; tries < view.rows + view.cols; tries++) {
    [row, col] = [clamp(row + moves[key][0], view.rows), clamp(col + moves[key][1], view.cols)];
    if (view.pick(row, col)) break; // memory has gaps to skip
  }
  select(view.pick(row, col));
  return true;
}

for (const canvas of document.querySelectorAll("canvas")) {
  const point = (event) => {
    const view = views[canvas.id];
    const [row, col] = [Math.floor((event.offsetY - AXIS) / view.height), Math.floor((event.offsetX - view.left) / view.width)];
    if (row >= 0 && row < view.rows && col >= 0 && col < view.cols) select(view.pick(row, col));
  };
  canvas.addEventListener("pointermove", point);
  canvas.addEventListener("pointerdown", point);
  canvas.addEventListener("keydown", (event) => step(views[canvas.id], event.key) && event.preventDefault());
  canvas.addEventListener("focus", () => {
    const view = views[canvas.id];
    if (!view.cursor && canvas.matches(":focus-visible")) select(range(view.cols).map((col) => view.pick(0, col)).find(Boolean));
  });
}
for (const opcode in model.instructions) byId("instruction").add(new Option(opcode.replace(".sync.aligned", ""), opcode));
byId("instruction").value = model.first;
for (const id of ["instruction", "swizzle", "major"]) byId(id).addEventListener("change", choose);
for (const name of "ab") byId("descriptor-" + name).addEventListener("input", readDescriptors);
byId("controls").addEventListener("submit", (event) => event.preventDefault());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
choose();
