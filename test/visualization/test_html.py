import base64
from html.parser import HTMLParser

import cv2
import numpy as np

from robust_perception.visualization import html

MARKUP_TEXT = '<b>&=1+1 "é" </td><script>'


class PageParser(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = {}
        self.texts = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] = dict(attributes)

    def handle_data(self, data):
        self.texts.append(data)


def test_text_is_escaped_and_lossless_image_round_trips(tmp_path):
    image = np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8)
    blocks = [
        MARKUP_TEXT,
        html.build_heading(MARKUP_TEXT),
        html.build_list([MARKUP_TEXT]),
        html.build_table([MARKUP_TEXT], [[MARKUP_TEXT], [0.12345], [None]]),
    ]
    html.write_page(
        tmp_path / "page.html",
        MARKUP_TEXT,
        [*blocks, html.build_gallery([html.build_image(image, MARKUP_TEXT, lossless=True)])],
    )
    page = PageParser((tmp_path / "page.html").read_text("utf-8"))
    assert not {"b", "script"} & set(page.tags)
    assert page.texts.count(MARKUP_TEXT) == 8
    assert "0.123" in page.texts
    assert page.tags["img"]["alt"] == MARKUP_TEXT
    data = base64.b64decode(page.tags["img"]["src"].split(",")[1])
    assert np.array_equal(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR), image)
