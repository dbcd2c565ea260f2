project:
  type: website
  resources: [search.js, search_box.js]

metadata-files: [_sidebar.yml]  # written from contents.toml

website:
  title: Pretraining Workbench
  favicon: icon.svg
  page-navigation: true
  search: false  # search.js does it, with Pagefind
  navbar:
    logo: icon.svg
    pinned: true
    right:
      - {text: Tour, href: tutorials/tour.html}
      - {text: Views, href: guides/gallery.html}
      - {text: API, href: api/reading.html}
      - {text: Benchmarks, href: reference/benchmarks.html}
  sidebar:
    style: docked
    collapse-level: 1

format:
  html:
    from: markdown+lists_without_preceding_blankline-citations-smart-subscript-superscript
    theme:  # Bootstrap's own: the Bootswatch themes load their fonts from outside
      light: [default, derived.scss, light.scss, site.scss]
      dark: [default, derived.scss, dark.scss, site.scss]
    respect-user-color-scheme: true
    include-after-body: [copy.html, phone.html, search.html]
    html-math-method: mathml  # needs no script
    code-copy: false
    search: false  # or Quarto still spends time on an index of its own
    toc: true
    toc-depth: 2
    tbl-colwidths: false
    grid: {sidebar-width: 290px, body-width: 960px, margin-width: 230px}
