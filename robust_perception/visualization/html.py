"""Self-contained HTML pages. All content is escaped unless it is an `Html` instance."""

import base64
import html
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2

from robust_perception.array_types import ImageArray
from robust_perception.output_files import write_output

STYLESHEET = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; border-bottom: 1px solid #ddd; text-align: left; vertical-align: top }
img { max-width: 100% }
figure { display: table; margin: .5rem 0 }
figcaption { display: table-caption; caption-side: bottom; font-size: 13px; color: #555; overflow-wrap: anywhere }
.gallery { display: flex; flex-wrap: wrap; gap: 0 1rem; align-items: flex-start }
.green, .yellow, .red { padding: 0 .5em; border-radius: .5em }
.green { background: #9be29b } .yellow { background: #ffe27a } .red { background: #ffaaa0 }
"""


class Html(str):
    """Markup that is already escaped."""


def build_element(tag: str, *content: object, css_class: str = "") -> Html:
    """Wrap `content` in `tag`. Floats are formatted to three significant digits, and None as a dash."""
    attribute = f' class="{html.escape(css_class)}"' if css_class else ""
    return Html(f"<{tag}{attribute}>{''.join(map(_format_content, content))}</{tag}>")


def build_heading(text: object, level: int = 2) -> Html:
    return build_element(f"h{level}", text)


def build_paragraph(*content: object) -> Html:
    return build_element("p", *content)


def build_list(items: Iterable[object]) -> Html:
    return build_element("ul", *(build_element("li", item) for item in items))


def build_light_badge(light: str) -> Html:
    """Return `light` ("green", "yellow" or "red") on a background of that colour."""
    return build_element("span", light, css_class=light)


def build_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Html:
    return build_element("table", _build_row("th", header), *(_build_row("td", row) for row in rows))


def build_image(image: ImageArray, caption: object = "", lossless: bool = False) -> Html:
    """Embed a grey or BGR `image` as JPEG, or as PNG if `lossless`."""
    image_format = "png" if lossless else "jpeg"
    return build_encoded_image(cv2.imencode(f".{image_format}", image)[1].tobytes(), f"image/{image_format}", caption)


def build_encoded_image(data: bytes, media_type: str, caption: object = "") -> Html:
    """Embed an image file's `data`, with a `media_type` such as image/png or image/svg+xml."""
    data_url = f"data:{html.escape(media_type)};base64,{base64.b64encode(data).decode()}"
    image = Html(f'<img src="{data_url}" alt="{html.escape(str(caption))}">')
    return build_element("figure", image, build_element("figcaption", caption))


def build_gallery(images: Iterable[Html]) -> Html:
    return build_element("div", *images, css_class="gallery")


def write_page(path: Path, title: str, blocks: Iterable[object]) -> None:
    stylesheet = build_element("style", Html(STYLESHEET))
    head = build_element("head", Html('<meta charset="utf-8">'), build_element("title", title), stylesheet)
    body = build_element("body", build_heading(title, 1), *blocks)
    write_output(path, f'<!doctype html>\n<html lang="en">{head}\n{body}</html>\n'.encode("utf-8", "replace"))


def _build_row(cell_tag: str, cells: Sequence[object]) -> Html:
    return build_element("tr", *(build_element(cell_tag, cell) for cell in cells))


def _format_content(value: object) -> str:
    if isinstance(value, Html):
        return value
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "–" if value is None else html.escape(str(value))
