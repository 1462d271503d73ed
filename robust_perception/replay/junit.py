"""Replay results as JUnit XML, with one test case per bag."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from robust_perception.output_files import write_output
from robust_perception.replay.run import ReplayResult

SUITE_NAME = "robust-perception replay"
JUNIT_SIGNATURE = f'<testsuite name="{SUITE_NAME}"'.encode()
_INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")


def write_junit(path: Path, results: Sequence[ReplayResult], differences: Mapping[str, list[str]]) -> None:
    """Write a bag with `differences` (keyed by bag name) as a failure, and an unreadable bag as an error."""
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=SUITE_NAME, tests=str(len(results)))
    for result in results:
        duration_s = sum(record["seconds"] for record in result.frame_records)
        name = _sanitize_text(result.name)
        test_case = SubElement(suite, "testcase", classname="replay", name=name, time=f"{duration_s:.3f}")
        if result.error_message:
            SubElement(test_case, "error", message=_sanitize_text(result.error_message))
        elif bag_differences := differences.get(result.name):
            failure = SubElement(test_case, "failure", message=f"Frames that differ: {len(bag_differences)}")
            failure.text = _sanitize_text("\n".join(bag_differences))
    suite.set("errors", str(len(suite.findall("testcase/error"))))
    suite.set("failures", str(len(suite.findall("testcase/failure"))))
    write_output(path, tostring(root, encoding="utf-8", xml_declaration=True))


def _sanitize_text(text: str) -> str:
    return _INVALID_XML_CHARACTERS.sub("?", text)
