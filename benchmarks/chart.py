"""The side-by-side figures as an SVG bar chart."""

from benchmarks.side_by_side import LOG_SECONDS, MEMORY, ROUND_TRIP, THROUGHPUT, Table

_PANELS = {
    THROUGHPUT: "Tasks a second (more is better)",
    ROUND_TRIP: "Launch to result, ms",
    LOG_SECONDS: "200 MB of log lines, s",
    MEMORY: "Memory with 200 running, MiB",
}
_PANEL_WIDTH, _LABEL_WIDTH, _BAR_WIDTH, _ROW = 430, 112, 240, 22


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.{1 if value >= 10 else 2}f}"


def draw(table: Table) -> str:
    height = _ROW * (len(table) + 2)
    parts = []
    for index, (column, title) in enumerate(_PANELS.items()):
        left, top = 16 + index % 2 * _PANEL_WIDTH, 28 + index // 2 * height
        rows = {name: row[column] for name, row in table.items() if column in row}
        # One far outlier would flatten the rest, so its bar is cut and marked.
        longest = min(max(rows.values()), 8 * sorted(rows.values())[-2:][0])
        parts.append(f'<text x="{left}" y="{top}" font-weight="600">{title}</text>')
        for line, (name, value) in enumerate(rows.items(), 1):
            y, width = top + line * _ROW, max(min(value / longest, 1) * _BAR_WIDTH, 1)
            colour = "#1f6feb" if name == "taskqueue" else "#afb8c1"
            x, label = left + _LABEL_WIDTH, "» " * (value > longest) + figure(value)
            parts += [
                f'<text x="{left}" y="{y}">{name}</text>',
                f'<rect x="{x}" y="{y - 12}" width="{width:.0f}" height="15" rx="2" fill="{colour}"/>',
                f'<text x="{x + width + 6:.0f}" y="{y}">{label}</text>',
            ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {2 * _PANEL_WIDTH + 16} {2 * height}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">\n<rect width="100%" height="100%" fill="#fff"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )
