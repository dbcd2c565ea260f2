const COPY_AGAIN_MS = 3000;

// A page that is served over plain http from another machine has no navigator.clipboard.
async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const box = Object.assign(document.createElement("textarea"), { value: text, style: "position:fixed;opacity:0" });
  document.body.append(box);
  box.select();
  const done = document.execCommand("copy");
  box.remove();
  if (!done) throw new Error("The browser refused to copy.");
}

// Writes the values under the pointer into a chart's readout, which lists the ends of both axes.
function readOut(event) {
  const svg = event.target.closest("svg");
  const readout = svg?.querySelector(".wb-readout");
  if (!readout) return;
  const box = svg.querySelector(".wb-plot").getBoundingClientRect();
  const places = [(event.clientX - box.left) / box.width, (box.bottom - event.clientY) / box.height];
  const values = JSON.parse(readout.dataset.axes).map(([low, high, log, whole], side) => {
    const value = log ? low * (high / low) ** places[side] : low + places[side] * (high - low);
    return whole ? Math.round(value).toLocaleString("en") : value.toPrecision(4);
  });
  readout.textContent = places.every((place) => place >= 0 && place <= 1) ? values.join(" · ") : "";
}

// The element of a redrawn pane that stands for `old`. A "Next" button keeps its label, and a row its data.
function successor(old, pane) {
  const alike = [...pane.querySelectorAll("[data-action]")].filter((one) => one.dataset.action === old.dataset.action);
  const sameLabel = (one) => one.textContent === old.textContent;
  const sameData = (one) => JSON.stringify(one.dataset) === JSON.stringify(old.dataset);
  return alike.find((one) => sameLabel(one) && sameData(one)) ?? alike.find(sameLabel) ?? alike.find(sameData);
}

// Shows markup that Python has escaped, and reports clicks on elements that carry data-action.
async function render({ model, el }) {
  const content = await model.widget_manager.get_model(model.get("_content").replace("IPY_MODEL_", ""));
  el.classList.add("wb-pane", "tex2jax_ignore", "mathjax_ignore");
  el.tabIndex = -1; // it takes the focus from an element that is gone, so that keys do not reach the notebook

  let pressed = false;
  let stale = false;
  let timer;
  let endedTyping = false; // whether the last press took the focus from a box
  let copyAgainUntil = 0;

  function send(message) {
    if (content.comm_live !== false) model.send(message); // which throws once the kernel has restarted
  }

  function draw() {
    // Markup that is replaced between press and release would swallow the click.
    stale = pressed;
    if (stale) return;
    const focused = el.contains(document.activeElement) && document.activeElement;
    el.innerHTML = content.get("html");
    if (focused) (successor(focused, el) ?? el).focus({ preventScroll: true });
    // A click on Copy also ends the typing of a number, and the code with that number comes only afterwards.
    if (Date.now() < copyAgainUntil) copyFrom(el.querySelector("[data-copy]"));
    copyAgainUntil = 0;
  }

  function copyFrom(target) {
    copy(target?.dataset.copy ?? "").then(() => target && (target.textContent = "Copied"));
  }

  function act(event) {
    const target = event.target.closest("[data-action], [data-copy]");
    if (!target) return;
    event.preventDefault();
    event.stopPropagation();
    if (target.dataset.copy !== undefined) {
      copyFrom(target);
      copyAgainUntil = endedTyping ? Date.now() + COPY_AGAIN_MS : 0;
      return;
    }
    const box = target.getBoundingClientRect();
    // A key press has no position, so it counts as a click on the middle.
    const across = event.clientX === undefined ? 0.5 : (event.clientX - box.left) / box.width;
    send({ ...target.dataset, across: Math.min(Math.max(across, 0), 1) });
  }

  function press() {
    pressed = true;
    endedTyping = document.activeElement.matches("input");
  }

  function release() {
    pressed = false;
    if (stale) setTimeout(draw);
  }

  function startTimer() {
    const message = content.get("timer");
    clearTimeout(timer);
    if (message.action) timer = setTimeout(() => send(message), 1000 * message.seconds);
  }

  el.addEventListener("pointerdown", press);
  for (const name of ["pointerup", "pointercancel", "pointerleave"]) el.addEventListener(name, release);
  el.addEventListener("pointermove", readOut);
  el.addEventListener("click", act);
  el.addEventListener("keydown", (event) => ["Enter", " "].includes(event.key) && act(event));
  content.on("change:html", draw);
  content.on("change:timer", startTimer);
  draw();
  startTimer();
  return () => {
    clearTimeout(timer);
    content.off("change:html", draw);
    content.off("change:timer", startTimer);
  };
}

export default { render };
