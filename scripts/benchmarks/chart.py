"""Draws the chart of docs/performance.md."""

from collections.abc import Iterator

from scripts.benchmarks.report import DATABASE_TITLES, format_quantity
from scripts.benchmarks.targets import PEERS, TASKQUEUE

PANELS = {"peers: drain": "Drain", "peers: bulk": "Bulk enqueue"}
PANEL_WIDTH, MAX_BAR_WIDTH, ROW_HEIGHT = 420, 170, 22
STYLE = "text { font: 13px system-ui, sans-serif; fill: #1f2430 } .title { font-weight: 600 }"


def render_panel(title: str, rates: dict[tuple[str, str], float]) -> Iterator[str]:
    yield f'<text class="title" y="26">{title}, tasks a second</text>'
    bars = [(key, target.name) for key in DATABASE_TITLES for target in (TASKQUEUE, PEERS[key])]
    scale = MAX_BAR_WIDTH / max(rates[bar] for bar in bars)
    for index, (database, target_name) in enumerate(bars):
        top = 42 + index * ROW_HEIGHT + index // 2 * 12
        rate = rates[database, target_name]
        is_taskqueue = target_name == TASKQUEUE.name
        width, color = max(rate * scale, 1), "#3657d6" if is_taskqueue else "#9aa1ad"
        if is_taskqueue:
            yield f'<text class="title" y="{top + 13}">{DATABASE_TITLES[database]}</text>'
        yield f'<text x="90" y="{top + 13}">{target_name}</text>'
        yield f'<rect x="165" y="{top}" width="{width:.0f}" height="17" fill="{color}"/>'
        yield f'<text x="{171 + width:.0f}" y="{top + 13}">{format_quantity(rate, "")}</text>'


def render_chart(records: list[dict]) -> Iterator[str]:
    size = f'width="{len(PANELS) * PANEL_WIDTH + 16}" height="210"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size}><style>{STYLE}</style>'
    yield f'<rect {size} rx="8" fill="#fff"/>'
    for index, (measure, title) in enumerate(PANELS.items()):
        panel_records = (record for record in records if record["measure"] == measure)
        yield f'<g transform="translate({16 + index * PANEL_WIDTH})">'
        yield from render_panel(
            title,
            {(record["database"], record["label"]): record["median"] for record in panel_records},
        )
        yield "</g>"
    yield "</svg>"
