// The instruction's menus and the selected element, which two lessons share.

const shapeLabel = (op) => `${op.m} × ${op.n} × ${op.k}`;
const shapeOf = (op, name) => ({ a: [op.m, op.k], b: [op.k, op.n], d: [op.m, op.n] })[name];
const elementName = ({ name, row, col }) => `${name.toUpperCase()}[${row}, ${col}]`;
const elementKey = ({ name, row, col }) => `${name}-${row}-${col}`;

function chosenInstruction() {
  const family = model.families.find(({ id }) => id === state.family) ?? model.families[0];
  return { family, op: family.instructions.find(({ opcode }) => opcode === state.instruction) ?? family.instructions[0] };
}

function chosenElement(op) {
  const [given, row, col] = state.element.split("-");
  const name = ["a", "b"].includes(given) ? given : "d";
  const [rows, cols] = shapeOf(op, name);
  return { name, row: clamp(row, rows), col: clamp(col, cols) };
}

function showInstruction() {
  const { family, op } = chosenInstruction();
  const alike = family.instructions.filter(({ types }) => types === op.types);
  menu("family", model.families.map(({ id, label }) => [id, label]), family.id);
  menu("types", unique(family.instructions.map(({ types }) => types)).map((types) => [types, types]), op.types);
  menu("shape", alike.map((each) => [each.opcode, shapeLabel(each)]), op.opcode);
  byId("opcode").textContent = op.opcode;
  return { family, op };
}

// When one menu changes, the others keep as much of the old choice as they can.
function nearestInstruction(family, types) {
  const old = chosenInstruction().op;
  const likeness = (op) => 8 * (op.types === types) + 4 * (op.n === old.n) + 2 * (op.k === old.k) + (op.m === old.m);
  const best = family.instructions.reduce((x, y) => (likeness(y) > likeness(x) ? y : x));
  return { family: family.id, instruction: best.opcode, chunk: null };
}

const toFamily = (id) => nearestInstruction(model.families.find((family) => family.id === id), chosenInstruction().op.types);

onChange("family", toFamily);
onChange("types", (types) => nearestInstruction(chosenInstruction().family, types));
onChange("shape", (instruction) => ({ instruction, chunk: null }));
