"""YAML parsing that leaves every scalar a string, so that `float` reads `1e-05` and `010` as decimal numbers."""

import difflib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from robust_perception.errors import InputError
from robust_perception.files import read_bytes
from robust_perception.io.text import decode_text

MAX_YAML_MEGABYTES = 2
OPENCV_DIRECTIVE = "%YAML:"  # OpenCV writes "%YAML:1.0", which is not YAML
JSON_COMMENT = re.compile(r"^[ \t]*//.*", re.MULTILINE)
INLINE_TABS = re.compile(r"(?<=\S) *\t[ \t]*|^[ \t]+$", re.MULTILINE)  # valid YAML, which PyYAML rejects


class _StrictLoader(yaml.BaseLoader):
    """Rejects duplicate keys and aliases, which could substitute a value silently."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            mark = self.get_mark()  # type: ignore[no-untyped-call]
            raise yaml.MarkedYAMLError(problem="aliases are not supported; repeat the value", problem_mark=mark)
        return super().compose_node(parent, index)

    def construct_scalar(self, node: Any) -> Any:
        if "\N{REPLACEMENT CHARACTER}" in node.value:
            raise yaml.MarkedYAMLError(problem="the text is not UTF-8; save it as UTF-8", problem_mark=node.start_mark)
        return super().construct_scalar(node)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = set()
        for key, _ in node.value:
            if str(key.value) in keys:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            keys.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_mapping(path: str | Path, description: str) -> dict[str, Any]:
    """Read the first document of a YAML or JSON file, which must be a mapping or contain only comments."""
    return parse_mapping(read_text(path, description), path, description)


def read_text(path: str | Path, description: str) -> str:
    """Read a text file. No-break spaces, which are common in text copied from a web page, become spaces."""
    return decode_text(read_bytes(path, description, MAX_YAML_MEGABYTES)).replace("\N{NO-BREAK SPACE}", " ")


def parse_mapping(text: str, path: str | Path, description: str) -> dict[str, Any]:
    """Like `read_mapping`, for the contents `text` of `path`."""
    text = INLINE_TABS.sub(" ", text.replace(OPENCV_DIRECTIVE, "#", 1))
    text = JSON_COMMENT.sub("", text)
    if text.lstrip().startswith("{"):  # JSON may be indented with tabs.
        text = text.replace("\t", " ")
    try:
        document: Any = next((document for document in yaml.load_all(text, _StrictLoader) if document), {})
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}. Correct the YAML there, and indent with spaces.") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"The {description} {path} is not YAML text. Save it as YAML in UTF-8.") from None
    if not isinstance(document, dict):
        raise InputError(f"The {description} {path} contains no lines of `name: value`. Put a space after each colon.")
    return document


def find_nearest_name(name: str, names: Iterable[str]) -> str:
    """Return the element of `names` that is most similar to `name`."""
    return difflib.get_close_matches(name[:100].lower(), list(names), n=1, cutoff=0)[0]
