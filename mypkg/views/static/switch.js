// A view is two outputs: its static form, and its widget. This shows the one that is true.

const LOST = "This view has lost its kernel, and shows how it last looked. Run its cell to use it again.";
const NOTICE = "display: block; padding: 4px 10px; border-left: 3px solid #d98e04; background: rgba(217, 142, 4, 0.12)";
const ENDED = ["restarting", "autorestarting", "dead"]; // states of a kernel

// Once JupyterLab's page is reloaded, it no longer knows which output an update is meant for.
function applyUpdate(notebook, id, data) {
  for (const { outputs } of notebook.cells) {
    for (let index = 0; index < (outputs?.length ?? 0); index++) {
      const html = outputs.get(index).data["text/html"];
      if (html?.startsWith?.(`<div data-wb-saved="${id}"`) && html !== data["text/html"]) {
        outputs.set(index, { output_type: "display_data", data, metadata: {} });
      }
    }
  }
}

async function render({ model, el }) {
  const id = model.get("view_id");
  const view = await model.widget_manager.get_model(id);
  const { kernel, context } = model.widget_manager; // only JupyterLab and Notebook have these

  function showWidget() {
    el.innerHTML = `<style>[data-wb-saved="${id}"] { display: none; }</style>`;
  }

  function showStaticForm() {
    el.classList.add("wb-lost");
    el.innerHTML = `<style>
      :has(> .wb-lost) { display: none !important; }
      [data-wb-saved="${id}"]::before { content: "${LOST}"; ${NOTICE} }
    </style>`;
  }

  function onStatus(_, status) {
    if (ENDED.includes(status)) showStaticForm();
  }

  function onMessage(_, { header, content }) {
    if (context && header.msg_type === "update_display_data" && content.transient.display_id === id) {
      applyUpdate(context.model, id, content.data);
    }
  }

  if (view.comm_live === false) return showStaticForm();
  showWidget();
  view.on("comm_live_update", showStaticForm);
  kernel?.disposed.connect(showStaticForm);
  kernel?.statusChanged.connect(onStatus);
  kernel?.iopubMessage.connect(onMessage);
  model.send({}); // asks for the present static form
  return () => {
    view.off("comm_live_update", showStaticForm);
    kernel?.disposed.disconnect(showStaticForm);
    kernel?.statusChanged.disconnect(onStatus);
    kernel?.iopubMessage.disconnect(onMessage);
  };
}

export default { render };
