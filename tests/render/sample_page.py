"""Synthetic pages that use every block."""

from ledger.render.blocks import (
    Bullets,
    Chart,
    Code,
    Contents,
    Grid,
    Heading,
    KeyValueList,
    Page,
    PageBreak,
    Paragraph,
    Series,
    Text,
    Tiles,
)

DIGEST = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"
SPECIAL_STRINGS = [
    "<script>alert(1)</script>",
    "=1+1",
    '#import "x"',
    "$x$",
    "a|b\\|c",
    "[bold]x[/bold]",
    "*a* _b_ `c` &amp;",
    "1. one",
    "- item",
    "---",
    "![x](y)",
    "two\nlines",
    "\x1b[31mred",
    "\u202egpj.exe",
    "中文 🦊 İğış",
]


def build_page_with_text(text):
    """Return a page with `text` in each of the 15 positions that every format renders."""
    blocks = [
        Heading(text),
        Paragraph(text),
        Paragraph(text, "high"),
        Bullets([text, Text(text, is_monospace=True)]),
        KeyValueList([(text, Text(text, "critical"))]),
        Tiles([(text, text)]),
        Grid([text], [[text], [Text(text, is_monospace=True)]]),
    ]
    return Page(text, blocks, subtitle=text, footer=text)


def build_sample_page(lang="en"):
    """Return a two-part page, modelled on an accountability record, that contains every block type."""
    epochs = list(range(1, 15))
    summary_blocks = [
        Paragraph(
            "The model sends motor claims that look fraudulent to an investigator. It refuses no claim by itself."
        ),
        Tiles(
            [
                ("Threshold in force", "0.05"),
                ("Accuracy", "81.5%"),
                ("Recall", "64.2%"),
                ("Approval", Text("Stale", "high")),
                ("Integrity", Text("Verified", "good")),
            ]
        ),
        Heading("How it was trained"),
        Paragraph(
            "Training was stopped manually at epoch 14, with 37 of 800 rows wrong in that epoch. These "
            "weights are "
            "where training was stopped, not where it converged. Whether a straight line can separate this table is "
            "not known from this run.",
            "medium",
        ),
        KeyValueList(
            [
                ("Owner", "Claims operations"),
                ("Risk tier", "High"),
                ("Trained by", "analyst, on 2 January 2027"),
                ("Learning rate", "0.1"),
                ("Initial weights", "0.5, 0.3; bias −0.1"),
                ("Stop", "Manual, at epoch 14"),
                ("Threshold", "0.05 since 14 February 2027, shifted because review capacity fell"),
                ("Measured on", "200 rows held out of training"),
                ("Approval", Text("Stale since the shift", "high")),
                ("Last replay", Text("Identical", "good")),
                ("Supplier", Text("Not applicable", "muted")),
                ("Table digest", Text(DIGEST, is_monospace=True)),
            ]
        ),
        Heading("Open flags"),
        Grid(
            ["Severity", "Flag", "Evidence", "Run"],
            [
                [
                    Text("Critical", "critical"),
                    Text("in_use_unapproved", is_monospace=True),
                    "In use since 3 March with no approval.",
                    "12",
                ],
                [
                    Text("High", "high"),
                    Text("approval_stale", is_monospace=True),
                    "The threshold was shifted on 14 February, after the reviewer had approved it. Review it again.",
                    "12",
                ],
                [
                    Text("Medium", "medium"),
                    Text("drift", is_monospace=True),
                    "The PSI of the claim amount is 0.31.",
                    "7",
                ],
            ],
            "lllr",
        ),
        Contents("Contents"),
    ]
    detail_blocks = [
        Heading("Errors and weights"),
        Chart(
            "Errors in each epoch",
            "Epoch",
            "Errors",
            [Series("Errors", epochs, [300 // epoch + 16 for epoch in epochs])],
            vertical_lines=[(14, "Stopped manually")],
        ),
        Chart(
            "Threshold",
            "Date",
            "Threshold",
            [Series("Threshold", ["2027-01-02", "2027-02-14", "2027-03-31"], [0, 0.05, 0.05], "steps")],
        ),
        Chart(
            "The decision boundary",
            "early",
            "large",
            [
                Series("Negative", [0, 0, 1], [0, 1, 0], "points"),
                Series("Positive", [1], [1], "points"),
                Series("Line", [0.4, 1.2], [1.4, 0.2]),
            ],
            shaded_polygon=[(0.4, 1.4), (1.2, 0.2), (1.2, 1.4)],
            is_square=True,
        ),
        Heading("Registers"),
        Heading("Runs", 2),
        Grid(
            ["Run", "Model", "Date", "Stop", "Digest", "Epoch"],
            [
                [str(n), "claims", "2027-01-02", "stopped manually", Text(DIGEST, is_monospace=True), f"{n * 917:,}"]
                for n in range(1, 13)
            ],
            "rllllr",
        ),
        Heading("Weights", 2),
        Grid(
            ["Epoch", *(f"feature_{n}" for n in range(15))], [[str(n), *["−1,234.5678"] * 15] for n in (1, 2)], "r" * 16
        ),
        Heading("How to verify"),
        Paragraph("The log verifies against the checkpoint of the last report.", "good"),
        Paragraph("A replay gave other weights.", "critical"),
        Bullets(["Keep this document: it holds the checkpoint.", "; ".join(SPECIAL_STRINGS), "W" * 150]),
        Code(f"trainledger verify --against report.html\n  trainledger reproduce 12 --data {DIGEST}.csv"),
        Paragraph("Names and clock times are claims; signatures are evidence.", "muted"),
    ]
    return Page(
        "Accountability record",
        [*summary_blocks, PageBreak(), *detail_blocks],
        "claims · run 12 · as of 31 March 2027",
        f"Checkpoint 214 · {DIGEST}",
        lang,
        '{"run": 12}',
    )
