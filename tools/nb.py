"""Edit, run and check notebooks from a shell.

    python tools/nb.py open NOTEBOOK...   write each as text to .drafts/<layer>/<name>.py, for any editor
    python tools/nb.py save NOTEBOOK...   draft -> notebook: format, run, keep the outputs, export the module
    python tools/nb.py sync NOTEBOOK...   the same for a notebook that was edited in Jupyter
    python tools/nb.py show NOTEBOOK...   print the saved outputs; pictures go beside the draft as PNG files
    python tools/nb.py check              fail unless the exports and the README match the notebooks

A draft is in jupytext's percent format: "# %%" starts a code cell and "# %% [markdown]" a text cell. To start a new
notebook, write its draft and save it. A notebook that fails to run is neither saved nor exported.
"""

import ast
import base64
import hashlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import nbformat
from nbformat import NotebookNode

ROOT = Path(__file__).resolve().parent.parent
NOTEBOOKS, DRAFTS, PACKAGE = ROOT / "nbs", ROOT / ".drafts", ROOT / "mypkg"
INDEX, README = NOTEBOOKS / "index.ipynb", ROOT / "README.md"
KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}
LOCAL_PATH = re.compile("|".join(re.escape(f"{folder}/") for folder in (ROOT, Path.home(), tempfile.gettempdir())))
SAVED_VIEW = re.compile(r'<div data-wb-saved="\w+"><style>.*?</style>(.*)</div>', re.DOTALL)
SAVED_CHART = re.compile('<span style="display:none;all:unset">(.*?)</span><template>.*?</template>', re.DOTALL)
MAX_OUTPUT_BYTES = 400_000
# An ordinary kernel that spends no time on a debugger, nor on collecting garbage during imports and at its exit.
START_KERNEL = """import atexit, gc, runpy, sys
sys.modules["debugpy"] = None
gc.set_threshold(50_000)
atexit.register(gc.freeze)
runpy.run_module("ipykernel_launcher", run_name="__main__", alter_sys=True)"""


def notebooks() -> list[Path]:
    """Every notebook of the project."""
    return sorted(path for path in NOTEBOOKS.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)


def draft_of(path: Path) -> Path:
    return (DRAFTS / path.relative_to(NOTEBOOKS)).with_suffix(".py")


def stamp_of(path: Path) -> Path:
    """The file that records which state of the notebook its draft was taken from."""
    return draft_of(path).with_suffix(".stamp")


def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def execute(notebook: NotebookNode) -> None:
    """Run `notebook` in place, in a new kernel, an empty folder and an empty cache, without the hub."""
    from nbclient import NotebookClient

    class Client(NotebookClient):
        def process_message(self, msg: dict, cell: NotebookNode, cell_index: int) -> NotebookNode | None:
            if msg["msg_type"] == "update_display_data":  # a page shows each view as its own cell left it
                return None
            return super().process_message(msg, cell, cell_index)

    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryDirectory() as cache,
        tempfile.TemporaryDirectory() as sockets,
    ):
        env = os.environ | {"WORKBENCH_CACHE": cache, "WORKBENCH_PROGRESS": "0", "HF_HUB_OFFLINE": "1"}
        client = Client(
            notebook, timeout=600, record_timing=False, coalesce_streams=True, resources={"metadata": {"path": folder}}
        )
        start = [sys.executable, "-c", START_KERNEL, "-f", "{connection_file}"]
        manager = client.create_kernel_manager()
        manager.kernel_spec.argv = start
        if os.name == "posix":  # a free port can be taken by another process before the kernel binds it
            manager.transport, manager.ip = "ipc", f"{sockets}/kernel"
        client.execute(env=env, stderr=subprocess.DEVNULL)


def clean(notebook: NotebookNode) -> None:
    """Drop what changes from run to run, as nbdev-clean does."""
    from nbdev.clean import clean_nb

    notebook.metadata = NotebookNode(kernelspec=KERNEL)
    for cell in notebook.cells:
        cell.metadata = NotebookNode()
    for output in outputs(notebook):  # a widget dies with its kernel: what stays is its static form
        data = output.get("data", {})
        data.pop("application/vnd.jupyter.widget-view+json", None)
        if saved := SAVED_VIEW.fullmatch(data.get("text/html", "")):
            data["text/html"] = SAVED_CHART.sub(r"\1", saved[1])
    for cell in notebook.cells:
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if output.get("data") != {"text/plain": ""}]
    clean_nb(notebook)


def outputs(notebook: NotebookNode) -> Iterator[NotebookNode]:
    for cell in notebook.cells:
        yield from cell.get("outputs", [])


def output_text(output: NotebookNode) -> str:
    return str(output.get("text") or output.get("data", {}).get("text/plain", ""))


def output_faults(notebook: NotebookNode) -> Iterator[str]:
    """Why the saved outputs are not fit to commit."""
    for output in outputs(notebook):
        text = output_text(output) + output.get("data", {}).get("text/html", "")
        if found := LOCAL_PATH.search(text):
            yield f"an output holds a local path: {text[found.start() : found.start() + 100]!r}"
        if output.output_type == "error":
            yield f"an output is an error: {output.ename}"
    if (size := sum(len(str(output)) for output in outputs(notebook))) > MAX_OUTPUT_BYTES:
        yield f"the outputs take {size:,} bytes, above {MAX_OUTPUT_BYTES:,}"


def formatted(notebook: NotebookNode, path: Path) -> NotebookNode:
    """`notebook` with its imports sorted and its code formatted by ruff."""
    text = nbformat.writes(notebook)
    for command in (["check", "--select", "I", "--fix-only"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--quiet", "--stdin-filename", str(path)]
        done = subprocess.run(ruff, input=text, capture_output=True, encoding="utf-8", cwd=ROOT)
        if done.returncode:
            sys.exit(done.stderr)
        text = done.stdout
    return nbformat.reads(text, as_version=4)


def readme(notebook: NotebookNode) -> str:
    """The index notebook as Markdown, with its links made relative to the repository."""
    blocks = []
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            blocks.append(re.sub(r"\]\((?!https?:|#)([^)]+)\)", _from_root, cell.source))
        elif not re.match(r"#\s*\|\s*hide", cell.source):
            blocks.append(f"```python\n{cell.source}\n```")
            blocks += [f"```text\n{output_text(output).rstrip()}\n```" for output in cell.outputs]
    return "\n\n".join([*blocks, "<!-- Made from nbs/index.ipynb: edit that notebook. -->"]) + "\n"


def _from_root(link: re.Match[str]) -> str:
    return f"]({Path(os.path.normpath('nbs/' + link[1])).as_posix()})"


def stub(init: str) -> str:
    """The package's type stub: an ordinary import for each name in the table `_HOMES` of `init`, its source."""
    assignments = (node for node in ast.parse(init).body if isinstance(node, ast.Assign))
    table = next(node.value for node in assignments if ast.unparse(node.targets[0]) == "_HOMES")
    homes = ast.literal_eval(table)
    imports = [f"from mypkg.{home} import {name} as {name}" for name, home in homes.items()]
    header = "# Made from nbs/00_api.ipynb: edit that notebook."
    return "\n".join([header, *imports, "", f"__all__ = {list(homes)}", "__version__: str", ""])


def package_init(folder: Path) -> str:
    """The `__init__.py` for a folder of notebooks. Its docstring is the line under the title of the folder's README."""
    readme = folder / "README.md"
    summary = re.search(r"^> (.+)$", readme.read_text("utf-8"), re.M) if readme.exists() else None
    if summary is None:
        sys.exit(f"Write {readme.relative_to(ROOT)}: a '# Title', and below it '> what the folder holds'.")
    return f'"""{summary[1]}"""\n'


def exported(paths: list[Path]) -> dict[Path, str]:
    """The text of each file that the notebooks at `paths` generate."""
    from nbdev.export import nb_export

    with tempfile.TemporaryDirectory(dir=ROOT, prefix=".export-") as scratch:
        # nbdev writes each notebook's path, relative to the package, into the module: keep the layout.
        package = Path(scratch) / PACKAGE.name
        for path in paths:
            copy = Path(scratch) / path.relative_to(ROOT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(path.read_bytes())
            nb_export(copy, package)
        files = {PACKAGE / file.relative_to(package): file.read_text("utf-8") for file in package.rglob("*.py")}
    if init := files.pop(PACKAGE / "__init__.py", ""):  # nbdev adds an empty one, but ours has a notebook of its own
        files[PACKAGE / "__init__.py"] = init
        files[PACKAGE / "__init__.pyi"] = stub(init)
    for folder in {folder for file in files for folder in file.parents if PACKAGE in folder.parents}:
        files[folder / "__init__.py"] = package_init(NOTEBOOKS / folder.relative_to(PACKAGE))
    if INDEX in paths:
        files[README] = readme(nbformat.read(INDEX, as_version=4))
    return files


def store(notebook: NotebookNode, path: Path) -> None:
    """Format and run `notebook`, then write it to `path` and export it."""
    from nbclient.exceptions import CellExecutionError

    notebook.metadata = NotebookNode(kernelspec=KERNEL)
    notebook = formatted(notebook, path)
    try:
        execute(notebook)
    except CellExecutionError as error:
        sys.exit(f"{path.name} was not saved:\n" + re.sub(r"\x1b\[[0-9;]*m", "", str(error))[-5000:])
    clean(notebook)
    if faults := list(output_faults(notebook)):
        sys.exit(f"{path.name} was not saved: " + "; ".join(faults))
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, path)
    files = exported([path])
    for file, text in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        if not file.exists() or file.read_text("utf-8") != text:
            file.write_text(text, "utf-8")
    print("saved", *(file.relative_to(ROOT) for file in [path, *files] if file.name != "__init__.py"))
    lint = ["check", "--quiet", "--output-format", "concise", path, *(file for file in files if file.suffix == ".py")]
    subprocess.run([sys.executable, "-m", "ruff", *lint], cwd=ROOT)


def open_draft(path: Path) -> None:
    import jupytext

    notebook = nbformat.read(path, as_version=4)
    notebook.metadata = NotebookNode(jupytext={"notebook_metadata_filter": "-all", "main_language": "python"})
    draft_of(path).parent.mkdir(parents=True, exist_ok=True)
    draft_of(path).write_text(jupytext.writes(notebook, "py:percent"), "utf-8")
    stamp_of(path).write_text(digest(path))
    print(draft_of(path).relative_to(ROOT))


def save_draft(path: Path) -> None:
    import jupytext
    from jupytext.combine import combine_inputs_with_outputs

    if not draft_of(path).exists():
        sys.exit(f"{draft_of(path).relative_to(ROOT)} does not exist: open the notebook first.")
    notebook = jupytext.read(draft_of(path), fmt="py:percent")
    if path.exists():
        if not stamp_of(path).exists() or stamp_of(path).read_text() != digest(path):
            sys.exit(f"{path.name} changed after its draft was opened. Copy your edits aside and open it again.")
        notebook = combine_inputs_with_outputs(notebook, nbformat.read(path, as_version=4))  # keeps the cell ids
    store(notebook, path)
    stamp_of(path).write_text(digest(path))


def sync(path: Path) -> None:
    store(nbformat.read(path, as_version=4), path)


def show(path: Path) -> None:
    for number, output in enumerate(outputs(nbformat.read(path, as_version=4))):
        print(f"[{number}]", output_text(output).rstrip())
        if picture := output.get("data", {}).get("image/png"):
            file = draft_of(path).with_suffix(f".{number}.png")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(base64.b64decode(picture))
            print("   ", file.relative_to(ROOT))


def check() -> Iterator[str]:
    """Every way in which the committed files disagree with the notebooks."""
    expected = exported(notebooks())
    for file in sorted({*expected, *PACKAGE.rglob("*.py")} - {PACKAGE / "_modidx.py"}):
        if file not in expected:
            yield f"{file.relative_to(ROOT)}: no notebook exports it"
        elif not file.exists() or file.read_text("utf-8") != expected[file]:
            yield f"{file.relative_to(ROOT)}: differs from its notebook; edit the notebook and run tools/nb.py sync"
    for path in notebooks():
        notebook = nbformat.read(path, as_version=4)
        before = nbformat.writes(notebook)
        clean(notebook)
        if nbformat.writes(notebook) != before:
            yield f"{path.relative_to(ROOT)}: holds run metadata; run tools/nb.py sync"
        yield from (f"{path.relative_to(ROOT)}: {fault}" for fault in output_faults(notebook))


def main(arguments: list[str]) -> None:
    commands = {"open": open_draft, "save": save_draft, "sync": sync, "show": show}
    paths = [Path(name).resolve() for name in arguments[1:]]
    os.chdir(ROOT)  # nbdev finds its settings from the current folder
    if arguments == ["check"]:
        sys.exit("\n".join(check()) or None)
    if not paths or arguments[0] not in commands:
        sys.exit(__doc__)
    for path in paths:
        if path.suffix != ".ipynb" or not path.is_relative_to(NOTEBOOKS):
            sys.exit(f"{path} is not a notebook below nbs/.")
        commands[arguments[0]](path)


if __name__ == "__main__":
    main(sys.argv[1:])
