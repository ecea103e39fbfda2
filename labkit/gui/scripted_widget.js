// What the scripts of all widgets share. scripted_widget.py puts this text before each of them.

const SEARCH_MS = 200;

// Gives undefined in a front end that lets no widget reach another.
function channelOf(model) {
  return model.widget_manager?.get_model?.(model.get("channel_id"));
}

// Each front end wraps an output in its own way. This finds the wrapper of `el` by the mark on an output
// that is `distance` places after it, and gives it the class `labkit-output`, so that CSS can hide saved copies.
function findOutput(model, el, distance) {
  const mark = `[data-labkit="${model.get("channel_id")}"]`;
  const timer = setInterval(() => {
    for (let node = el; node.parentElement; node = node.parentElement) {
      const siblings = [...node.parentElement.children];
      if (siblings[siblings.indexOf(node) + distance]?.querySelector(mark)) {
        node.classList.add("labkit-output");
        return clearInterval(timer);
      }
    }
  }, SEARCH_MS);
  return () => clearInterval(timer);
}

