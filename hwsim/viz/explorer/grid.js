// A table of cells to pick from, by mouse, finger or keyboard. A lesson describes it with:
//
//   key                 the cells are rebuilt only when this changes
//   caption
//   rows, cols          the headings
//   cell(row, col)      { label, colour, style }, of which any may be left out
//   footer              optional: a heading, and a cell for each column
//   pick(row, col)      the changes to `state` that select the cell
//   marks               lists of [row, col], by CSS class. The first of `selected` is where the keyboard starts from

const MOVES = {
  ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1],
  PageUp: [-8, 0], PageDown: [8, 0], Home: [0, -Infinity], End: [0, Infinity],
};
const COLOURS = 8;

class Grid {
  constructor(id) {
    this.figure = byId(id);
    this.caption = append(this.figure, "figcaption");
    this.caption.id = `${id}-caption`;
    this.scroller = append(this.figure, "div");
    Object.assign(this.scroller, { className: "scroller", tabIndex: 0, role: "application" });
    this.scroller.setAttribute("aria-labelledby", this.caption.id);
    this.scroller.addEventListener("click", (event) => this.onClick(event));
    this.scroller.addEventListener("keydown", (event) => this.onKey(event));
    this.marked = [];
  }

  show(view) {
    const isNew = view.key !== this.view?.key;
    this.view = view;
    this.caption.textContent = view.caption;
    if (isNew) this.build();
    for (const [cell, name] of this.marked) cell.classList.remove(name);
    this.marked = Object.entries(view.marks).flatMap(([name, places]) => places.map((at) => [this.cellAt(at), name]));
    for (const [cell, name] of this.marked) cell.classList.add(name);
    // One element may be in several cells. The keyboard stays in the one that it is in.
    const selected = view.marks.selected ?? [];
    this.cursor = selected.find((at) => String(at) === String(this.cursor)) ?? selected[0];
  }

  build() {
    const { rows, cols, cell, footer } = this.view;
    const table = Object.assign(document.createElement("table"), { className: "grid" });
    const addRow = (section, heading, cells) => {
      const line = append(section, "tr");
      append(line, "th", heading);
      for (const { label = "", colour, style = "" } of cells)
        append(line, "td", label).className = colour === undefined ? style : `f${colour % COLOURS} ${style}`;
    };
    const headings = append(append(table, "thead"), "tr");
    for (const heading of ["", ...cols]) append(headings, "th", heading);
    this.body = append(table, "tbody");
    rows.forEach((heading, row) => addRow(this.body, heading, cols.map((_, col) => cell(row, col))));
    if (footer) addRow(append(table, "tfoot"), ...footer);
    this.scroller.replaceChildren(table);
  }

  cellAt([row, col]) {
    return this.body.rows[row].cells[col + 1];
  }

  // Scrolls this grid alone, and never the page, to a cell that was chosen somewhere else.
  reveal() {
    const { linked = [], held = [] } = this.view.marks;
    const places = this.cursor ? [this.cursor] : linked.length ? linked : held;
    if (!places.length || !this.scroller.offsetParent || this.isChoosing) return;
    const [frame, corner, first, last] = [
      this.scroller,
      this.scroller.querySelector("th"),
      this.cellAt(places[0]),
      this.cellAt(places.at(-1)),
    ].map((element) => element.getBoundingClientRect());
    // A row or column that is partly in view will do.
    if (last.top < corner.bottom || first.bottom > frame.top + this.scroller.clientHeight)
      this.scroller.scrollTop += first.top - frame.top - frame.height / 2;
    if (last.left < corner.right || first.right > frame.left + this.scroller.clientWidth)
      this.scroller.scrollLeft += first.left - frame.left - frame.width / 2;
  }

  choose(at) {
    [this.cursor, this.isChoosing] = [at, true];
    update(this.view.pick(...at));
    this.isChoosing = false;
  }

  onClick(event) {
    const cell = event.target.closest("tbody td");
    if (cell) this.choose([cell.parentElement.sectionRowIndex, cell.cellIndex - 1]);
  }

  onKey(event) {
    const move = MOVES[event.key];
    if (!move || event.altKey || event.metaKey) return;
    event.preventDefault();
    const sizes = [this.view.rows.length, this.view.cols.length];
    const at = this.cursor ? this.cursor.map((index, axis) => clamp(index + move[axis], sizes[axis])) : [0, 0];
    this.choose(at);
    this.cellAt(at).scrollIntoView({ block: "nearest", inline: "nearest" });
  }
}

const grids = Object.fromEntries([...document.querySelectorAll("figure")].map(({ id }) => [id, new Grid(id)]));
