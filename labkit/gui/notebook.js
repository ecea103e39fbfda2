// Draws the frames and the controls of a `ti.GUI`, and reports input to notebook.py.

const FRAMES_PER_REPORT = 3;
const WHEEL_NOTCH = 120;
const BUTTONS = { LMB: 1, RMB: 2, MMB: 4 };
const KEYS = {
  ArrowUp: "Up",
  ArrowDown: "Down",
  ArrowLeft: "Left",
  ArrowRight: "Right",
  Enter: "Return",
  Backspace: "BackSpace",
  CapsLock: "Caps_Lock",
  PageUp: "Prior",
  PageDown: "Next",
};

function keyName({ key, location }) {
  if (["Shift", "Control", "Alt"].includes(key)) return `${key}_${location === 2 ? "R" : "L"}`;
  return KEYS[key] ?? (key.length === 1 ? key.toLowerCase() : key);
}

// Widget messages serve until a message on the control channel has made the round trip.
function connect(model) {
  const { id, type } = model.get("settings");
  const kernel = model.widget_manager?.kernel;
  let direct = false;
  function sendDirect(input) {
    const header = {
      msg_id: crypto.getRandomValues(new Uint32Array(4)).join("-"),
      msg_type: type,
      session: kernel.clientId,
      username: kernel.username,
      date: new Date().toISOString(),
      version: "5.3",
    };
    const message = { channel: "control", header, parent_header: {}, metadata: {}, content: { id, input } };
    return kernel.sendControlMessage(message, false, true).done;
  }
  const send = (...input) => (direct ? sendDirect(input) : model.send({ input }));
  if (kernel?.sendControlMessage) {
    sendDirect(["seen", 0]).then(() => {
      direct = true;
      send("seen", model.get("frame").number ?? 0);
    });
  }
  return send;
}

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function painter(model, canvas, send) {
  let busy = false;
  let drawn = 0;
  let reported = -FRAMES_PER_REPORT;
  return async () => {
    if (busy) return;
    busy = true;
    while (model.get("frame").number > drawn) {
      const { number, data } = model.get("frame");
      const bitmap = await createImageBitmap(new Blob([data]));
      canvas.getContext("2d", { alpha: false }).drawImage(bitmap, 0, 0);
      bitmap.close();
      canvas.dataset.frame = drawn = number;
      if (drawn - reported >= FRAMES_PER_REPORT) {
        reported = drawn;
        // A hidden tab gets no animation frames, so it pauses an animation.
        requestAnimationFrame(() => send("seen", number));
      }
    }
    busy = false;
  };
}

function listen(canvas, send) {
  let buttons = 0;
  function point(event) {
    const box = canvas.getBoundingClientRect();
    send("move", (event.clientX - box.left) / box.width, (box.bottom - event.clientY) / box.height);
    // A second button gives no `pointerdown`, so compare the masks.
    for (const [name, bit] of Object.entries(BUTTONS)) {
      if (event.buttons & ~buttons & bit) send("press", name, name);
      if (~event.buttons & buttons & bit) send("release", name);
    }
    buttons = event.buttons;
  }
  function own(event) {
    event.stopPropagation();
    if (event.key !== "Tab") event.preventDefault();
  }
  canvas.onpointerdown = (event) => {
    canvas.focus({ preventScroll: true });
    canvas.setPointerCapture(event.pointerId);
    point(event);
  };
  canvas.onpointermove = canvas.onpointerup = point;
  canvas.onmousedown = canvas.oncontextmenu = own;
  canvas.onblur = () => send("blur");
  canvas.onkeydown = (event) => {
    own(event);
    send("press", keyName(event), event.code);
  };
  canvas.onkeyup = (event) => {
    own(event);
    send("release", event.code);
  };
  canvas.onwheel = (event) => {
    if (!canvas.matches(":focus")) return; // The page scrolls until the picture is clicked.
    own(event);
    send("scroll", -WHEEL_NOTCH * Math.sign(event.deltaX), -WHEEL_NOTCH * Math.sign(event.deltaY));
  };
}

function addRow(panel, kind, index, send) {
  if (kind === "button") return { caption: add(panel, "button", { onclick: () => send("click", index) }) };
  const label = add(panel, "label");
  const caption = add(label, "span");
  if (kind === "label") return { caption };
  const slider = add(label, "input", { type: "range", min: 0, max: 1, step: "any" });
  slider.oninput = () => send("slide", index, slider.valueAsNumber);
  return { caption, slider };
}

function render({ model, el }) {
  const { name, res } = model.get("settings");
  const send = connect(model);
  const root = add(el, "div", { className: "labkit-gui" });
  const canvas = add(root, "canvas", { width: res[0], height: res[1], tabIndex: 0, ariaLabel: name });
  Object.assign(canvas.dataset, { lmSuppressShortcuts: true, jpSuppressContextMenu: true });
  const side = add(root, "div");
  add(side, "b", { textContent: name });
  const panel = add(side, "div");
  const stop = add(side, "button", { textContent: "Stop", onclick: () => send("stop") });
  const message = add(root, "pre");
  const rows = [];

  function showPanel() {
    const { controls, moving, error } = model.get("panel");
    controls.forEach(({ kind, caption, share }, index) => {
      const row = (rows[index] ??= addRow(panel, kind, index, send));
      if (row.caption.textContent === caption) return;
      row.caption.textContent = caption;
      if (row.slider && !row.slider.matches(":active")) row.slider.value = share;
    });
    stop.disabled = !moving;
    message.hidden = !error;
    message.textContent = error;
  }

  const paint = painter(model, canvas, send);
  model.on("change:frame", paint);
  model.on("change:panel", showPanel);
  listen(canvas, send);
  showPanel();
  paint();
}

export default { render };
