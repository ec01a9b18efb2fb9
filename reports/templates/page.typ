// Every string is input data, never markup. A cell is (text, tone, is-monospace).
#let source = json(bytes(sys.inputs.page))

#let (text-color, navy, grey) = ("#1b2733", "#17395c", "#5b6875").map(rgb)
#let (border-color, surface-color) = ("#d8dee5", "#f4f6f9").map(rgb)
#let tones = (good: rgb("#1e6b45"), medium: rgb("#855c00"), high: rgb("#ad4312"), critical: rgb("#a11a2b"))
#let tints = (good: rgb("#edf6f0"), medium: rgb("#fcf6e4"), high: rgb("#fdf0e8"), critical: rgb("#fbebed"))
#let hairline = 0.4pt + border-color

// A long word is split into boxes: a line can break between them, and a copied digest gains no extra character.
#let long-word = regex("[^ ]{" + str(source.max_word_length + 1) + ",}")
#let wrap-text(string) = {
  let offset = 0
  for word in string.matches(long-word) {
    text(string.slice(offset, word.start))
    word.text.clusters().chunks(4).map(chunk => box(chunk.join())).join()
    offset = word.end
  }
  text(string.slice(offset))
}
// In a compact table, a line can also break after an underscore, a slash or a hyphen.
#let wrap-segments(string) = string.split(" ").map(
  word => word.matches(regex(source.segment_pattern)).map(segment => box(segment.text)).join()
).join(" ")
#let render-monospace(body) = text(font: ("DejaVu Sans Mono", "DejaVu Sans"), size: 0.8em, top-edge: 0.82em, body)
#let render-cell((string, tone, is-monospace), wrap: wrap-text) = {
  let body = if is-monospace { render-monospace(wrap-text(string)) } else { wrap(string) }
  if tone in tones { text(fill: tones.at(tone), weight: "semibold", body) }
  else if tone == "muted" { text(fill: grey, body) }
  else { body }
}
#let render-caption(string) = block(sticky: true, below: 6pt, text(fill: navy, weight: "semibold", wrap-text(string)))

#set document(title: source.title, date: none)
#set text(font: ("Libertinus Serif", "DejaVu Sans"), size: 10.5pt, fill: text-color, lang: source.lang, ligatures: false)
#set par(leading: 0.55em, spacing: 0.9em)
#set list(marker: text(fill: grey, "•"), indent: 2pt, spacing: 0.65em)
#set page(
  paper: "a4",
  margin: (x: 18mm, top: 17mm, bottom: 21mm),
  footer: context {
    set text(size: 8pt, fill: grey)
    grid(
      columns: (1fr, auto), column-gutter: 16pt, inset: (top: 5pt), stroke: none,
      grid.hline(stroke: hairline),
      wrap-text(source.footer), counter(page).display("1 / 1", both: true),
    )
  },
)
#show heading: set text(fill: navy, weight: "semibold", size: 11pt)
#show heading: set block(above: 13pt, below: 7pt)
#show heading.where(level: 1): set text(size: 14.5pt)
#show heading.where(level: 1): set block(above: 18pt, below: 9pt)

#let render-paragraph(it) = if it.tone in tones {
  block(
    width: 100%, fill: tints.at(it.tone), stroke: (left: 2pt + tones.at(it.tone)), inset: (x: 9pt, y: 6.5pt),
    spacing: 8pt, breakable: it.text.len() > 1000, wrap-text(it.text),
  )
} else { par(render-cell((it.text, it.tone, false))) }

#let render-key-value-list(it) = {
  set text(size: 10pt)
  table(
    columns: (27%, 1fr), stroke: (bottom: hairline, rest: none), inset: (left: 0pt, right: 6pt, y: 4pt),
    ..it.pairs.map(((name, value)) => (text(fill: grey, wrap-text(name)), render-cell(value))).flatten(),
  )
}

#let render-tiles(it) = if it.pairs.len() > 0 {
  let column-count = calc.ceil(it.pairs.len() / calc.ceil(it.pairs.len() / 6))
  let max-width = (174mm - 5pt * (column-count - 1)) / column-count - 16pt
  let render-headline(size, value) = text(size: size, fill: navy, weight: "semibold", value)
  for row in it.pairs.chunks(column-count) {
    context {
      let fits-tiles(size) = row.all(((_, value)) => measure(render-headline(size, render-cell(value))).width <= max-width)
      let size = (16pt, 14pt, 12pt).find(fits-tiles)
      block(breakable: false, spacing: 9pt, grid(
        columns: (1fr,) * column-count, column-gutter: 5pt, fill: (x, _) => if x < row.len() { surface-color },
        inset: (_, y) => (x: 8pt, top: if y == 0 { 7pt } else { 0pt }, bottom: 6pt + y * 2pt),
        ..row.enumerate().map(((x, (name, value))) => (
          grid.cell(x: x, y: 0, text(size: 8.5pt, fill: grey, wrap-text(name))),
          grid.cell(x: x, y: 1, render-headline(if size == none { 10.5pt } else { size }, render-cell(value))),
        )).flatten(),
      ))
    }
  }
}

#let render-grid(it) = for part in it.tables {
  set text(size: it.font_size * 1pt, number-width: "tabular")
  let render-cell = render-cell.with(wrap: if it.is_compact { wrap-segments } else { wrap-text })
  let (padding-x, padding-y) = if it.is_compact { (2.5pt, 3pt) } else { (4.5pt, 4pt) }
  let render-header(cell) = table.cell(
    fill: surface-color, stroke: (bottom: 0.6pt + navy),
    align(bottom, text(fill: navy, weight: "semibold", render-cell(cell))),
  )
  // A row is not split across pages, unless it might be taller than a page.
  let is-tall(row) = row.any(cell => cell.first().len() > 400)
  let rows = part.rows.slice(1)
  // An empty first column spans the last two rows, so that the last is never alone on a page.
  let span-start = if rows.len() > 1 and not rows.slice(-2).any(is-tall) { rows.len() - 2 } else { rows.len() }
  let render-row((index, row)) = {
    let rowspan = if index == span-start { 2 } else { 1 }
    if index <= span-start { (table.cell(rowspan: rowspan, breakable: is-tall(row), inset: 0pt)[],) }
    row.map(cell => table.cell(breakable: is-tall(row), render-cell(cell)))
  }
  let alignments = ("l", ..part.alignments)
  let follows-number(x) = x > 0 and alignments.at(x - 1) == "r" and alignments.at(x) == "l"
  let is-short = rows.len() <= 12 and part.rows.all(row => row.all(cell => cell.first().len() < 100))
  block(spacing: 10pt, breakable: not is-short, table(
    columns: (0pt, ..part.widths.map(width => width * 1fr)),
    align: alignments.map(letter => if letter == "r" { right } else { left }),
    stroke: (bottom: hairline, rest: none),
    inset: (x, _) => (left: if follows-number(x) { 2 * padding-x } else { padding-x }, right: padding-x, y: padding-y),
    ..if it.has_header { (table.header(table.cell(inset: 0pt)[], ..part.rows.first().map(render-header)),) },
    ..rows.enumerate().map(render-row).flatten(),
  ))
}

#let render-contents(it) = context {
  let entries = query(heading.where(level: 1)).map(section => link(section.location(), {
    section.body
    box(width: 1fr, inset: (x: 3pt), text(fill: border-color.darken(20%), repeat(gap: 2pt, ".")))
    str(section.location().page())
  }))
  if entries.len() > 0 {
    set text(size: 10pt)
    let halves = entries.chunks(calc.ceil(entries.len() / 2))
    block(above: 14pt, breakable: entries.len() > 40, {
      render-caption(it.title)
      grid(columns: (1fr, 1fr), column-gutter: 22pt, ..halves.map(half => half.join(linebreak())))
    })
  }
}

// Keyed by the `kind` of each class in ledger/render/blocks.py.
#let renderers = (
  heading: it => heading(level: it.level, wrap-text(it.text)),
  paragraph: render-paragraph,
  bullets: it => list(..it.items.map(render-cell)),
  key-value-list: render-key-value-list,
  tiles: render-tiles,
  grid: render-grid,
  code: it => block(
    width: 100%, fill: surface-color, inset: 8pt, render-monospace(it.lines.map(wrap-text).join(linebreak())),
  ),
  chart: it => block(breakable: false, width: 100%, spacing: 12pt, {
    render-caption(it.title)
    align(center, image(bytes(it.svg), format: "svg", width: if it.is_square { 56% } else { 100% }, alt: it.title))
  }),
  contents: render-contents,
  page-break: _ => pagebreak(weak: true),
)

#let title-block = if source.title != "" or source.subtitle != "" {
  block(width: 100%, stroke: (bottom: 1.2pt + navy), inset: (bottom: 9pt), below: 12pt, {
    block(below: 9pt, text(size: 22pt, weight: "semibold", fill: navy, wrap-text(source.title)))
    text(size: 11pt, fill: grey, wrap-text(source.subtitle))
  })
}
#let render-blocks(start, end) = for index in range(start, end) {
  let item = source.blocks.at(index)
  // A short paragraph stays with the table or chart that it introduces.
  let next-kind = source.blocks.at(index + 1, default: (kind: none)).kind
  let is-short-paragraph = item.kind == "paragraph" and item.text.len() < 600
  let is-sticky = is-short-paragraph and next-kind in ("grid", "chart", "code", "key-value-list", "tiles")
  let precedes-chart = next-kind == "paragraph" and source.blocks.at(index + 2, default: (kind: none)).kind == "chart"
  let is-sticky = is-sticky or (is-short-paragraph and precedes-chart)
  let body = renderers.at(item.kind)(item)
  if is-sticky { block(sticky: true, width: 100%, body) } else { body }
}
#let summary-end = source.blocks.position(item => item.at("ends_summary", default: false))
#if summary-end == none {
  title-block
  render-blocks(0, source.blocks.len())
} else {
  // The summary is laid out wider and then reduced, until it fits the first page.
  context {
    let (width, height) = (174mm, 259mm)
    let layout-summary(factor) = block(width: width / factor, title-block + render-blocks(0, summary-end))
    let factors = range(100, 59, step: -4).map(percent => percent / 100)
    let factor = factors.find(factor => measure(layout-summary(factor)).height * factor <= height)
    let factor = if factor == none { factors.last() } else { factor }
    block(breakable: false, scale(factor * 100%, origin: top + left, reflow: true, layout-summary(factor)))
    // The height of the contents is estimated: a layout that depends on its own page numbers does not converge.
    let heading-count = source.blocks.filter(item => item.kind == "heading" and item.level == 1).len()
    let has-room = measure(layout-summary(1)).height + 50pt + 13pt * calc.ceil(heading-count / 2) <= height
    if not has-room { pagebreak() }
    render-blocks(summary-end, summary-end + 1)
    if has-room { pagebreak() }
  }
  render-blocks(summary-end + 1, source.blocks.len())
}
