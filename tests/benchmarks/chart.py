"""A bar chart as SVG."""

from html import escape

WIDTH, LABELS, ROW = 720, 200, 30


def bar_chart(title, values):
    height = ROW * (len(values) + 2)
    scale = (WIDTH - LABELS - 70) / max(values.values())
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img" '
        'font-family="system-ui, sans-serif" font-size="14" fill="#1f2328">',
        f'<title>{escape(title)}</title><rect width="100%" height="100%" rx="8" fill="#fff"/>',
        f'<text x="16" y="{ROW}" font-weight="600">{escape(title)}</text>',
    ]
    for row, (name, value) in enumerate(sorted(values.items(), key=lambda item: item[1]), 2):
        y, length = row * ROW, value * scale
        colour = "#0969da" if name == "thena" else "#afb8c1"
        parts += [
            f'<text x="{LABELS - 10}" y="{y}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LABELS}" y="{y - 15}" width="{length:.1f}" height="20" fill="{colour}"/>',
            f'<text x="{LABELS + length + 8:.1f}" y="{y}">{value:.1f}×</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
