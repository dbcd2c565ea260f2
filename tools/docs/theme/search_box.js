// The search box. "/" or Ctrl+K opens it, the arrow keys choose a result, Enter goes there and Escape closes it.
// It is no module, so that a page that was opened as a file still runs it, and can say that it needs a server.
(() => {
  const BATCH = 12; // results fetched at a time
  const site = new URL(".", document.currentScript.src);
  const opener = document.querySelector(".doc-search-open");
  const dialog = document.querySelector(".doc-search");
  const input = dialog.querySelector("input");
  const status = dialog.querySelector("[role=status]");
  const list = dialog.querySelector("[role=listbox]");
  let unlisted = []; // the results of the newest query that are not in the list yet
  let listedQuery = "";
  let listing = Promise.resolve(); // settles once the list answers what has been typed

  function element(tag, properties) {
    return Object.assign(document.createElement(tag), properties);
  }

  async function option(result) {
    const { meta, excerpt } = await result.data();
    const link = element("a", { href: new URL(meta.address, site), id: `doc-result-${result.id}`, tabIndex: -1 });
    link.setAttribute("role", "option");
    link.append(element("b", { textContent: meta.title }), element("small", { textContent: meta.trail }));
    link.append(element("p", { innerHTML: excerpt })); // Pagefind escapes it, and adds only <mark>
    return link;
  }

  function selected() {
    return list.querySelector("[aria-selected=true]");
  }

  function select(link) {
    if (!link) return;
    selected()?.removeAttribute("aria-selected");
    link.setAttribute("aria-selected", "true");
    input.setAttribute("aria-activedescendant", link.id);
    link.scrollIntoView({ block: "nearest" });
  }

  async function listResults() {
    const query = input.value;
    if (query === listedQuery) return;
    const { search } = await import(new URL("search.js", site));
    const results = await search(query);
    const links = await Promise.all(results.slice(0, BATCH).map(option));
    listedQuery = query;
    unlisted = results.slice(BATCH);
    list.replaceChildren(...links);
    select(links[0]);
    input.setAttribute("aria-expanded", links.length > 0);
    status.textContent = query.trim() && `${results.length || "No"} ${results.length === 1 ? "result" : "results"}`;
  }

  async function listMore() {
    const results = unlisted;
    const links = await Promise.all(results.splice(0, BATCH).map(option));
    if (results === unlisted) list.append(...links);
  }

  function open() {
    dialog.showModal();
    input.select();
  }

  input.addEventListener("input", () => {
    // One search at a time: Pagefind keeps a result's marks in one place, so an older query would overwrite them.
    listing = listing.then(listResults).catch((error) => {
      const cause = location.protocol === "file:" ? "it needs a web server, such as python3 -m http.server" : error;
      status.textContent = `The search failed: ${cause}`;
    });
  });
  input.addEventListener("keydown", async (event) => {
    if (event.isComposing || !["ArrowDown", "ArrowUp", "Enter"].includes(event.key)) return;
    event.preventDefault();
    await listing;
    if (event.key === "Enter") selected()?.click();
    else select(event.key === "ArrowDown" ? selected()?.nextElementSibling : selected()?.previousElementSibling);
  });
  list.addEventListener("scroll", () => {
    if (list.scrollHeight - list.scrollTop < 1.5 * list.clientHeight) listMore();
  });
  dialog.addEventListener("click", (event) => {
    const isOutside = event.target === dialog;
    if (isOutside || event.target.closest("a")) dialog.close();
  });
  document.addEventListener("keydown", (event) => {
    const isShortcut = event.key === "/" || (event.key === "k" && (event.ctrlKey || event.metaKey));
    if (!isShortcut || dialog.open) return;
    event.preventDefault();
    open();
  });
  opener.addEventListener("click", open);
  document.querySelector(".navbar-container").append(opener);
})();
