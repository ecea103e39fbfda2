// Draws a viewer's frames, and reports input to notebook.py. `model` is the channel of scripted_widget.py.

const FRAMES_PER_REPORT = 3;
const WHEEL_NOTCH = 120;
const PATIENCE_MS = 3000;
const DEAF =
  "This front end sends no input while a cell runs. Interrupt the kernel to end the loop. With `animate`, input works.";
const NO_CHANNEL = "This front end cannot show the live picture or send input. Below is a recent frame.";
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
  const [id, { type }] = [model.model_id, model.get("settings")];
  const kernel = model.widget_manager.kernel; // Not every front end has it.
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
  send("seen", 0);
  if (kernel?.sendControlMessage) {
    sendDirect(["seen", 0]).then(() => {
      direct = true;
      send("seen", model.get("frame").number ?? 0);
    });
  }
  return send;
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

function own(event) {
  event.stopPropagation();
  if (event.key !== "Tab") event.preventDefault();
}

// Windows opens the menu where the button comes up, and a drag may end outside the picture.
function blockContextMenu() {
  addEventListener("contextmenu", own, true);
  addEventListener("pointerdown", () => removeEventListener("contextmenu", own, true), { capture: true, once: true });
}

function listen(canvas, send) {
  let buttons = 0;
  function point(event) {
    const box = canvas.getBoundingClientRect();
    // A button that went down elsewhere, as on a slider, is not the picture's.
    const held = canvas.hasPointerCapture(event.pointerId) ? event.buttons : 0;
    send("move", (event.clientX - box.left) / box.width, (box.bottom - event.clientY) / box.height);
    // A second button gives no `pointerdown`, so compare the masks.
    for (const [name, bit] of Object.entries(BUTTONS)) {
      if (held & ~buttons & bit) send("press", name, name);
      if (~held & buttons & bit) send("release", name);
    }
    if (held & ~buttons & BUTTONS.RMB) blockContextMenu();
    buttons = held;
  }
  canvas.onpointerdown = (event) => {
    canvas.focus({ preventScroll: true });
    canvas.setPointerCapture(event.pointerId);
    point(event);
  };
  canvas.onpointermove = canvas.onpointerup = canvas.onpointercancel = point;
  canvas.onmousedown = canvas.onmouseup = canvas.onauxclick = canvas.oncontextmenu = own;
  canvas.onblur = () => {
    buttons = 0;
    send("blur");
  };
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

function show(model, el) {
  const { name, res } = model.get("settings");
  const send = connect(model);
  const root = add(el, "div", { className: "labkit-gui" });
  root.dataset.lmSuppressShortcuts = true;
  // Notebook 7 sees a key before the picture does, and only the focused element can turn its shortcuts off.
  root.addEventListener("focusin", ({ target }) => (target.dataset.lmSuppressShortcuts = true));
  const stage = add(root, "div", { className: "labkit-stage" });
  stage.dataset.jpSuppressContextMenu = true;
  const canvas = add(stage, "canvas", { width: res[0], height: res[1], tabIndex: 0, ariaLabel: name });
  const side = add(root, "div", { className: "labkit-side" });
  add(side, "b", { textContent: name });

  let stamp = 0;
  function edit(id, value) {
    stamp = Math.max(stamp, model.get("panel").last_edit) + 1;
    send("edit", id, value, stamp);
    return stamp;
  }
  const showControls = column(side, edit);
  const showSubWindows = keyedList(add(stage, "div"), (each) => each.name, (each) => createSubWindow(each, edit));
  const stop = add(side, "button", { textContent: "Stop", onclick: () => send("stop") });
  const notice = add(side, "small");
  const message = add(root, "pre");
  let isOverdue = false; // Python hears from this script a moment after it has started, if at all.
  const patience = setTimeout(() => {
    isOverdue = true;
    showPanel();
  }, PATIENCE_MS);

  // After the mouse has used a control, the keys go to the program again. Space would otherwise repeat a click.
  const refocus = () => setTimeout(() => canvas.focus({ preventScroll: true }));
  root.onclick = ({ target, detail }) => {
    if (detail && target.closest("details, .labkit-column") && target.type !== "color") refocus();
  };
  root.onchange = ({ target }) => void (target.type === "color" && refocus());

  function showPanel() {
    const { controls, sub_windows, last_edit, moving, is_deaf, error } = model.get("panel");
    showControls(controls, last_edit);
    showSubWindows(sub_windows, last_edit);
    stop.disabled = !moving;
    setText(notice, is_deaf && isOverdue ? DEAF : "");
    message.hidden = !error;
    setText(message, error);
  }

  const paint = painter(model, canvas, send);
  model.on("change:frame", paint);
  model.on("change:panel", showPanel);
  listen(canvas, send);
  showPanel();
  paint();
  return () => {
    clearTimeout(patience);
    model.off("change:frame", paint);
    model.off("change:panel", showPanel);
    if (model.comm_live) send("blur");
  };
}

export default {
  async render({ model, el }) {
    const channel = await channelOf(model);
    if (!channel) return setText(el, NO_CHANNEL);
    const endings = [show(channel, el), findOutput(model, el, -1)];
    return () => endings.forEach((end) => end());
  },
};
