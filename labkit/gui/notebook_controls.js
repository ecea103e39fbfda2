// The controls of a viewer's widget. notebook.py puts this text before notebook.js.

const DRAG_PIXELS = 4;

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// Gives a function that makes `parent` show a list. An item keeps its element, so a drag goes on while others come and go.
function keyedList(parent, keyOf, create) {
  const shown = new Map();
  return (items, ...more) => {
    const keys = new Set(items.map(keyOf));
    for (const [key, { element }] of shown) {
      if (keys.has(key)) continue;
      element.remove();
      shown.delete(key);
    }
    items.forEach((item, index) => {
      const key = keyOf(item);
      if (!shown.has(key)) shown.set(key, create(item));
      const { element, show } = shown.get(key);
      if (parent.children[index] !== element) parent.insertBefore(element, parent.children[index] ?? null);
      show(item, ...more);
    });
  };
}

// For each kind with an input: its type, how to read it, and how to set it.
const INPUTS = {
  slider: {
    type: "range",
    read: (input, { steps }) => Math.min(input.valueAsNumber / (steps || 1), 1),
    write(input, { value, steps }) {
      Object.assign(input, { min: 0, max: Math.ceil(steps || 1), step: steps ? 1 : "any" });
      if (!input.matches(":active")) input.value = value < 1 ? value * (steps || 1) : input.max;
    },
  },
  checkbox: { type: "checkbox", read: (input) => input.checked, write: (input, { value }) => (input.checked = value) },
  colour: {
    type: "color",
    read: (input) => input.value.match(/\w\w/g).map((byte) => parseInt(byte, 16) / 255),
    write: (input, { value }) => input.value === value || (input.value = value),
  },
};

function createRow({ id, kind }, edit) {
  const element = document.createElement(kind === "button" ? "button" : "label");
  const access = INPUTS[kind];
  const input = access && add(element, "input", { type: access.type });
  const caption = add(element, "span");
  let shown;
  let edited = 0;
  if (input) input.oninput = () => (edited = edit(id, access.read(input, shown)));
  if (kind === "button") element.onclick = () => edit(id, null);
  function show(row, lastEditTaken) {
    shown = row;
    setText(caption, row.caption);
    if (kind === "text") caption.style.color = row.value;
    // Until the kernel has seen the user's edit, it sends the value from before.
    if (input && lastEditTaken >= edited) access.write(input, row);
  }
  return { element, show };
}

function column(parent, edit) {
  return keyedList(add(parent, "div", { className: "labkit-column" }), (row) => row.id, (row) => createRow(row, edit));
}

let topmost = 0;

// Dragging the title moves a sub-window, and a click there folds it.
function createSubWindow({ x, y, width }, edit) {
  const element = Object.assign(document.createElement("details"), { open: true });
  const title = add(element, "summary");
  const showRows = column(element, edit);
  const place = (shares) => Object.entries(shares).forEach(([name, share]) => element.style.setProperty(`--${name}`, `${100 * share}%`));
  let isDragged = false;
  place({ x, y, width });
  element.onpointerdown = () => (element.style.zIndex = ++topmost);
  title.onpointerdown = (start) => {
    const { offsetLeft, offsetTop, offsetParent: { clientWidth, clientHeight } } = element;
    isDragged = false;
    title.setPointerCapture(start.pointerId);
    title.onpointermove = (event) => {
      const [dx, dy] = [event.clientX - start.clientX, event.clientY - start.clientY];
      isDragged ||= Math.abs(dx) + Math.abs(dy) > DRAG_PIXELS;
      if (isDragged) place({ x: (offsetLeft + dx) / clientWidth, y: (offsetTop + dy) / clientHeight });
    };
  };
  title.onlostpointercapture = () => (title.onpointermove = null);
  title.onclick = (event) => !(isDragged && event.detail);
  function show(subWindow, lastEditTaken) {
    setText(title, subWindow.title);
    showRows(subWindow.controls, lastEditTaken);
  }
  return { element, show };
}

