"""The storage files of a bag, and the message counts that its metadata.yaml states."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from robust_perception.replay.storage import STORAGE_OPENERS, normalize_topic


@dataclass(frozen=True)
class BagLayout:
    storage_paths: list[Path]  # In recording order. Includes the files that the metadata lists but that are missing.
    message_counts: Counter[str] = field(default_factory=Counter)  # By topic; empty without metadata.


def read_bag_layout(path: Path) -> BagLayout:
    """A killed recorder leaves no metadata or a stale one, so the directory's own listing is used too."""
    if not path.is_dir():
        return BagLayout([path] if _is_storage_file(path) else [])
    listed_paths, message_counts = _read_metadata(path)
    found_paths = sorted(filter(_is_storage_file, path.iterdir()), reverse=True)
    if listed_paths:
        listed_prefixes = set(map(_get_recording_name, listed_paths))
        found_paths = [found_path for found_path in found_paths if _get_recording_name(found_path) in listed_prefixes]
    # Of NAME and NAME.zstd, NAME is kept: the recorder deletes it only after the compression is complete.
    paths_by_name = {item.name.removesuffix(".zstd"): item for item in (*listed_paths, *found_paths)}
    names = sorted(paths_by_name, key=lambda name: ([int(number) for number in re.findall(r"\d+", name)], name))
    return BagLayout([paths_by_name[name] for name in names], message_counts)


def _is_storage_file(path: Path) -> bool:
    is_hidden = path.name.startswith("._")  # macOS copies a file's attributes into such a file.
    return path.is_file() and not is_hidden and Path(path.name.removesuffix(".zstd")).suffix in STORAGE_OPENERS


def _get_recording_name(path: Path) -> str:
    """Return NAME of NAME_INDEX.SUFFIX[.zstd]."""
    return re.sub(r"_\d+$", "", Path(path.name.removesuffix(".zstd")).stem)


def _read_metadata(directory: Path) -> tuple[list[Path], Counter[str]]:
    """Return the listed storage files and the message counts, both empty if metadata.yaml is missing or invalid."""
    message_counts = Counter[str]()
    try:
        metadata = yaml.safe_load((directory / "metadata.yaml").read_bytes())["rosbag2_bagfile_information"]
        listed_paths = [directory / Path(name).name for name in metadata["relative_file_paths"]]
        for entry in metadata["topics_with_message_count"]:
            message_counts[normalize_topic(entry["topic_metadata"]["name"])] += int(entry["message_count"])
    except (OSError, yaml.YAMLError, KeyError, TypeError, ValueError, AttributeError):
        return [], Counter()
    is_renamed = not any(path.exists() for path in listed_paths)
    return [] if is_renamed else listed_paths, message_counts
