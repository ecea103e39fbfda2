// The browser's half of browser.py.

const KEY_REST_MS = 300; // Another press of an arrow key may follow. A drag ends when the button is released.
const PATIENCE_MS = 300;
const WAITING = "Waiting for the kernel, which is busy. This setting is measured next.";

// Moves are held back until the kernel is free, so only the last position of each slider is measured.
function watchSliders(model, setWaiting) {
  const watched = new Set();
  let moved = {};
  let resting = null;
  let impatient = null;

  function ask() {
    resting = null;
    impatient ??= setTimeout(() => setWaiting(true), PATIENCE_MS);
    model.send({});
  }

  model.on("msg:custom", () => {
    clearTimeout(impatient);
    impatient = null;
    setWaiting(false);
    if (resting === null && Object.keys(moved).length) {
      model.send({ moved });
      moved = {};
    }
  });

  async function watch() {
    for (const [name, id] of Object.entries(model.get("sliders"))) {
      if (watched.has(id)) continue;
      watched.add(id);
      const slider = await model.widget_manager.get_model(id);
      slider.on("change:index", () => {
        if (!(window.event instanceof UIEvent)) return; // Python moved it.
        moved[name] = slider.get("_options_labels")[slider.get("index")];
        clearTimeout(resting);
        resting = setTimeout(ask, window.event instanceof KeyboardEvent ? KEY_REST_MS : 0);
      });
    }
  }

  model.on("change:sliders", watch);
  watch().then(() => model.send({}));
}

// A reloaded page has forgotten which outputs the display ids belong to, and would drop their updates.
// Only JupyterLab and Notebook 7 give a widget the notebook. Elsewhere this does nothing.
function updateSavedCopy(model) {
  const { kernel, context } = model.widget_manager;
  function update(_kernel, { header, content: { data, metadata } }) {
    const mark = header.msg_type === "update_display_data" && metadata?.labkit_copy;
    if (!mark || !mark.startsWith(model.model_id)) return;
    for (const { outputs } of context?.model.cells ?? []) {
      for (let index = 0; index < (outputs?.length ?? 0); index++) {
        if (outputs.get(index).metadata.labkit_copy === mark) {
          outputs.set(index, { output_type: "display_data", data, metadata });
        }
      }
    }
  }
  kernel?.iopubMessage?.connect(update);
  return () => kernel?.iopubMessage?.disconnect(update);
}

// Notebook 7 takes the arrow keys for its own shortcuts before a slider sees them.
function keepArrowKeys({ key, target }) {
  if (!target.matches?.(".labkit-panel [role=slider]")) return;
  target.toggleAttribute("data-lm-suppress-shortcuts", key.startsWith("Arrow"));
}

export default () => {
  const notices = new Set();
  return {
    async initialize({ model }) {
      const channel = await channelOf(model);
      if (!channel) return undefined;
      watchSliders(channel, (waits) => notices.forEach((each) => (each.textContent = waits ? WAITING : "")));
      return updateSavedCopy(channel);
    },
    render({ model, el }) {
      el.classList.add("labkit-waiting");
      notices.add(el);
      const stopSearching = findOutput(model, el, 2);
      addEventListener("keydown", keepArrowKeys, true);
      return () => {
        notices.delete(el);
        if (!notices.size) removeEventListener("keydown", keepArrowKeys, true);
        stopSearching();
      };
    },
  };
};
