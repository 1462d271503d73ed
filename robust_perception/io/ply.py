"""PLY. trimesh's reader misreads concave faces, and rejects binary files whose faces differ in their vertex counts."""

import re
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robust_perception.errors import InputError
from robust_perception.geometry.part import validate_triangle_count
from robust_perception.io.raw_mesh import TRUNCATED_MESSAGE, RawMesh, triangulate_polygons
from robust_perception.io.text import decode_text

if TYPE_CHECKING:
    DType = np.dtype[Any]
else:
    DType = np.dtype  # not subscriptable in NumPy 1.21

HEADER_END = re.compile(rb"(?<=[\r\n])end_header[ \t]*(\r\n|\n|\r)")
BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
# PLY's other type names, such as float32, are also NumPy's.
DTYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
COLOR_NAMES = ("blue", "green", "red")


class _Property(NamedTuple):
    name: str
    dtype: DType
    count_dtype: DType | None  # of a list's length; None for a scalar


class _Element(NamedTuple):
    name: str
    row_count: int
    properties: list[_Property]


def parse_ply(data: bytes) -> RawMesh:
    """Read the vertices, their optional colours, and the faces."""
    header_end = HEADER_END.search(data)
    if header_end is None:
        raise InputError("The PLY header has no end_header line. Export it again.")
    file_format, elements = _parse_header(decode_text(data[: header_end.start()]))
    body = data[header_end.end() :]
    is_ascii = file_format == "ascii"
    if is_ascii:
        body = np.array(body.replace(b",", b".").split(), float).tobytes()  # A locale's decimal comma.
    reader = _ElementReader(body, is_ascii)
    tables = {element.name: reader.read_element(element) for element in elements}
    vertex_table = tables["vertex"]
    face_table = tables.get("face", {})
    vertices = np.column_stack([vertex_table[name] for name in "xyz"]).astype(float)
    faces = triangulate_polygons(vertices, face_table.get("vertex_indices", face_table.get("vertex_index", [])))
    if not all(name in vertex_table for name in COLOR_NAMES):
        return RawMesh(vertices, faces)
    colors = np.column_stack([vertex_table[name] for name in COLOR_NAMES])
    scale = 255 if colors.dtype.kind == "f" and colors.max(initial=0) <= 1 else 1
    return RawMesh(vertices, faces, np.round(scale * colors).astype(np.uint8))


def _parse_header(text: str) -> tuple[str, list[_Element]]:
    """Return the format and the elements."""
    file_format = ""
    elements: list[_Element] = []
    for line in text.split("\n"):
        match line.split():
            case ["format", name, *_]:
                file_format = name
            case ["element", name, row_count]:
                elements.append(_Element(name, int(row_count), []))
                validate_triangle_count(int(row_count) if name == "face" else 0)
            case ["property", "list", count_type, value_type, name]:
                dtypes = [_get_dtype(type_name, file_format) for type_name in (value_type, count_type)]
                elements[-1].properties.append(_Property(name, *dtypes))
            case ["property", value_type, name]:
                elements[-1].properties.append(_Property(name, _get_dtype(value_type, file_format), None))
    return file_format, [element for element in elements if element.properties]


def _get_dtype(type_name: str, file_format: str) -> DType:
    return np.dtype(BYTE_ORDERS[file_format] + np.dtype(DTYPES.get(type_name, type_name)).char)


class _ElementReader:
    """Reads consecutive elements from a binary body, or from an ASCII body's numbers converted to float64."""

    def __init__(self, data: bytes, is_float64: bool) -> None:
        self._data = data
        self._is_float64 = is_float64
        self._offset = 0

    def read_element(self, element: _Element) -> dict[str, list[Any] | NDArray[Any]]:
        """Return each property's values. Rows are read at once if all have the list lengths of the first."""
        if element.row_count == 0:
            return {field.name: [] for field in element.properties}
        start_offset = self._offset
        first_row = self._read_row(element)
        self._offset = start_offset
        layout: list[Any] = []
        for field, values in zip(element.properties, first_row, strict=True):
            if field.count_dtype is not None:
                layout.append((f"{field.name} count", self._get_storage_dtype(field.count_dtype)))
            layout.append((field.name, self._get_storage_dtype(field.dtype), values.shape))
        row_dtype = np.dtype(layout)
        end_offset = start_offset + row_dtype.itemsize * element.row_count
        if end_offset <= len(self._data):
            table = np.frombuffer(self._data, row_dtype, element.row_count, start_offset)
            if all((table[name] == table[name][0]).all() for name, *_ in layout if name.endswith(" count")):
                self._offset = end_offset
                return {field.name: table[field.name].astype(field.dtype) for field in element.properties}
        rows = [self._read_row(element) for _ in range(element.row_count)]
        return {field.name: [row[index] for row in rows] for index, field in enumerate(element.properties)}

    def _read_row(self, element: _Element) -> list[Any]:
        return [
            self._read_values(field.dtype, 1)[0]
            if field.count_dtype is None
            else self._read_values(field.dtype, int(self._read_values(field.count_dtype, 1)[0]))
            for field in element.properties
        ]

    def _read_values(self, dtype: DType, count: int) -> NDArray[Any]:
        storage_dtype = self._get_storage_dtype(dtype)
        if not 0 <= count * storage_dtype.itemsize <= len(self._data) - self._offset:
            raise InputError(TRUNCATED_MESSAGE)
        values = np.frombuffer(self._data, storage_dtype, count, self._offset)
        self._offset += values.nbytes
        return values.astype(dtype)

    def _get_storage_dtype(self, dtype: DType) -> DType:
        return np.dtype(float) if self._is_float64 else dtype
