"""Drive a real JupyterLab from Python: for the browser tests, and for the pictures in the docs.

    with open_lab(folder) as lab:
        output = lab.run("import mypkg as wb; wb.inspect(wb.Constant(0.1))")
        lab.slide(output, "peak", 0.5)
        lab.theme("dark")
        lab.screenshot(output, "schedule.png")

The server listens on the loopback interface, with a random token. JupyterLab has its default settings, except that
news, update checks and the extension manager are off. The browser resolves no host name, so nothing outside the machine
is contacted.
"""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import ConsoleMessage, Dialog, Error, Locator, Page, Request, expect, sync_playwright

PATIENCE = 120  # seconds that any wait may take; none takes longer than its condition needs
NOTEBOOK = "driven.ipynb"
THEMES = {"light": "JupyterLab Light", "dark": "JupyterLab Dark"}
BROWSER_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}
_KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}

_READY = """() => window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === "idle" """
_RUN = """async ([code, name]) => {
  const panel = jupyterapp.shell.currentWidget, notebook = panel.content, index = notebook.widgets.length;
  const metadata = { trusted: true };
  notebook.model.sharedModel.insertCell(index, { id: name, cell_type: "code", source: code, metadata });
  const cell = notebook.widgets[index];
  await cell.ready;
  cell.node.dataset.name = name;
  notebook.activeCellIndex = index;
  await jupyterapp.commands.execute("notebook:run-cell");
  return cell.model.outputs.toJSON();
}"""
_ASK = """async (code) => {
  const kernel = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
  const reply = await kernel.requestExecute({ code: "", silent: true, user_expressions: { code } }).done;
  return reply.content.user_expressions.code;
}"""
_SETTLE = """async () => {
  await jupyterapp.restored;
  jupyterapp.shell.collapseLeft();
  for (const cell of jupyterapp.shell.currentWidget.content.widgets) cell.node.dataset.name = cell.model.id;
}"""
_CLEAR = """() => {
  const cells = jupyterapp.shell.currentWidget.content.model.sharedModel;
  cells.deleteCellRange(1, cells.cells.length);
}"""


class CellError(Exception):
    """Code raised an error in the kernel. The message is its traceback."""


def _raise_from(output: dict) -> None:
    if "traceback" in output:
        raise CellError(re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(output["traceback"])))


def find_chromium() -> str | None:
    """The browser that WORKBENCH_CHROMIUM names, or the first on PATH."""
    names = [os.environ.get("WORKBENCH_CHROMIUM"), "chromium", "chromium-browser", "google-chrome"]
    return next(filter(None, map(shutil.which, filter(None, names))), None)


class Lab:
    """One open notebook. `faults` gathers console errors, dialogs and requests to any other server."""

    def __init__(self, page: Page, url: str) -> None:
        self.page, self.url = page, url
        self.faults: list[str] = []
        page.on("console", self._on_console)
        page.on("dialog", self._on_dialog)
        page.on("request", self._on_request)
        page.on("pageerror", self._on_error)

    def _on_error(self, error: Error) -> None:
        if "[anywidget] Failed to initialize model" not in error.message:  # a slow load, which a pane survives
            self.faults.append(f"uncaught: {error.stack or error}")

    def _on_console(self, message: ConsoleMessage) -> None:
        if message.type == "error":
            self.faults.append(f"console: {message.text} ({message.location['url']})")

    def _on_dialog(self, dialog: Dialog) -> None:
        if dialog.type == "beforeunload":  # a live view may have changed the notebook since it was saved
            dialog.accept()
            return
        self.faults.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    def _on_request(self, request: Request) -> None:
        if not request.url.startswith((self.url, "data:", "blob:")):
            self.faults.append(f"request: {request.url}")

    def run(self, code: str) -> Locator:
        """Run `code` in a new cell. Return its live view once drawn, or else all its output. Raises `CellError`."""
        name = secrets.token_hex(4)
        outputs = self.page.evaluate(_RUN, [code, name])
        for output in outputs:
            _raise_from(output)
        area = self.page.locator(f'.jp-Cell[data-name="{name}"] .jp-OutputArea').first
        if any("application/vnd.jupyter.widget-view+json" in output.get("data", {}) for output in outputs):
            expect(area.locator(".jupyter-widgets, .wb-pane").first).to_be_attached()
        for index, output in enumerate(outputs):
            if "data-wb-saved" in "".join(output.get("data", {}).get("text/html", "")):  # the next output is the view
                view = area.locator("> .jp-OutputArea-child").nth(index + 1)
                expect(view.locator(".wb-view").first).to_be_attached()
                return view
        return area

    def saved_form(self, view: Locator) -> Locator:
        """The static form of a `view` that `run` returned. It is hidden while the view has a kernel."""
        return view.locator("xpath=preceding-sibling::*[1]").locator("[data-wb-saved]")

    def value(self, expression: str) -> object:
        """What `expression` gives in the kernel, by way of JSON. It adds no cell."""
        reply = self.page.evaluate(_ASK, f"__import__('json').dumps({expression}).encode().hex()")
        _raise_from(reply)
        return json.loads(bytes.fromhex(reply["data"]["text/plain"].strip("'")))

    def wait(self, condition: str) -> None:
        """Return once the expression `condition` is true in the kernel."""
        deadline = time.monotonic() + PATIENCE
        while not self.value(f"bool({condition})"):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{condition} did not become true")
            self.page.wait_for_timeout(100)

    def slide(self, output: Locator, label: str, fraction: float) -> None:
        """Drag the slider called `label` to `fraction` of its length."""
        slider = output.locator(".widget-slider:visible").filter(has=self.page.get_by_text(label, exact=True))
        slider.locator(".noUi-handle").first.hover()
        track = slider.locator(".noUi-base").bounding_box()
        self.page.mouse.down()
        self.page.mouse.move(track["x"] + fraction * track["width"], track["y"] + track["height"] / 2)
        self.page.mouse.up()

    def tab(self, output: Locator, title: str) -> None:
        """Open the tab called `title`. The kernel does that, so the old tab stays for a moment after the click."""
        tab = output.get_by_role("tab", name=title, exact=True)
        tab.click()
        expect(tab).to_have_attribute("aria-selected", "true")

    def theme(self, name: str) -> None:
        """Switch to the "light" or the "dark" theme."""
        self.page.evaluate("theme => jupyterapp.commands.execute('apputils:change-theme', { theme })", THEMES[name])
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", THEMES[name])
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def screenshot(self, output: Locator, path: str | Path) -> None:
        """Save the view in `output`, or else all of `output`, as a PNG file, however tall it is."""
        target = views.first if (views := output.locator(".wb-view")).count() else output
        size = self.page.viewport_size
        needed = int(target.bounding_box()["height"]) + 200  # the notebook scrolls, so what is off screen is not drawn
        self.page.set_viewport_size({"width": size["width"], "height": max(size["height"], needed)})
        self.page.mouse.move(0, 0)
        target.evaluate("element => element.scrollIntoView({ block: 'center' })")
        target.screenshot(path=path, animations="disabled")
        self.page.set_viewport_size(size)

    def settle(self) -> None:
        """Wait until a page that is loading has its notebook and its kernel."""
        n_faults = len(self.faults)
        self.page.wait_for_function(_READY, polling=200)
        self.page.evaluate(_SETTLE)
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)
        # What else goes wrong during the start is JupyterLab's own.
        self.faults[n_faults:] = [fault for fault in self.faults[n_faults:] if fault.startswith("request")]

    def save(self) -> None:
        """Save the notebook to `NOTEBOOK`, in the kernel's folder."""
        self.page.evaluate("() => jupyterapp.shell.currentWidget.context.save()")

    def reload(self) -> None:
        """Save the notebook and load the page again. The outputs that `run` returned stay valid."""
        self.save()
        self.page.reload()
        self.settle()

    def restart_kernel(self) -> None:
        """Restart the kernel, as its button does."""
        self.page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        self.page.wait_for_function(_READY, polling=200)

    def clear(self) -> None:
        """Remove the cells that were run. The kernel keeps its variables."""
        self.page.evaluate(_CLEAR)


def _private_environment(home: Path) -> dict[str, str]:
    """Variables that keep Jupyter away from the user's own settings, which they replace with ours."""
    for plugin, values in _SETTINGS.items():
        file = home / "settings" / f"{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    return {
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "JUPYTER_DATA_DIR": str(home / "data"),
        "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
        "JUPYTERLAB_SETTINGS_DIR": str(home / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(home / "workspaces"),
        "IPYTHONDIR": str(home / "ipython"),
        "WORKBENCH_CACHE": str(home / "cache"),
        "WORKBENCH_PROGRESS": "0",
        "HF_HUB_OFFLINE": "1",
    }


def _address(server: subprocess.Popen, log: Path) -> str:
    """Where the server listens, once it does."""
    deadline = time.monotonic() + PATIENCE
    while not (found := re.search(r"is running at:.*?(http://127\.0\.0\.1:\d+/)", log.read_text("utf-8"), re.S)):
        if server.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"JupyterLab did not start:\n{log.read_text('utf-8')}")
        time.sleep(0.1)
    return found[1]


@contextmanager
def _serve(folder: Path, token: str) -> Iterator[str]:
    options = [
        "--no-browser",
        "--allow-root",
        "--expose-app-in-browser",
        "--ServerApp.ip=127.0.0.1",
        "--ServerApp.port=0",
        f"--ServerApp.root_dir={folder}",
        "--ServerApp.terminals_enabled=False",
        "--LanguageServerManager.autodetect=False",
        "--LabApp.news_url=",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with tempfile.TemporaryDirectory() as home, open(log := Path(home) / "server.log", "wb") as output:
        env = os.environ | _private_environment(Path(home)) | {"JUPYTER_TOKEN": token}
        command = [sys.executable, "-m", "jupyterlab", *options]
        server = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        try:
            yield _address(server, log)
        finally:
            server.terminate()  # it ends its kernels first
            try:
                server.wait(PATIENCE)
            except subprocess.TimeoutExpired:
                server.kill()
                server.wait()


@contextmanager
def open_lab(folder: str | Path, *, width: int = 1200, scale: float = 1) -> Iterator[Lab]:
    """An empty notebook whose kernel runs in `folder`, in a window `width` pixels wide. `scale` sharpens pictures."""
    if (chromium := find_chromium()) is None:
        raise FileNotFoundError("No chromium is on PATH: install it, or set WORKBENCH_CHROMIUM to a browser like it.")
    folder, token = Path(folder).resolve(), secrets.token_hex(16)
    folder.mkdir(parents=True, exist_ok=True)
    empty = {"cells": [], "metadata": _KERNEL, "nbformat": 4, "nbformat_minor": 5}
    (folder / NOTEBOOK).write_text(json.dumps(empty))
    expect.set_options(timeout=PATIENCE * 1000)
    with _serve(folder, token) as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=BROWSER_FLAGS)
        page = browser.new_page(
            viewport={"width": width, "height": 1000},
            device_scale_factor=scale,
            reduced_motion="reduce",
            permissions=["clipboard-read", "clipboard-write"],
        )
        page.set_default_timeout(PATIENCE * 1000)
        lab = Lab(page, url)
        page.goto(f"{url}doc/tree/{NOTEBOOK}?token={token}")
        lab.settle()
        yield lab
        browser.close()
