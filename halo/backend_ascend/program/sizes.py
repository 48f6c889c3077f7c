"""The bytes of each type, and sizes in whole blocks."""

# fmt: off
BYTES = {
    "bool": 1, "int8": 1, "uint8": 1,
    "int16": 2, "uint16": 2, "float16": 2, "bfloat16": 2,
    "int32": 4, "uint32": 4, "float32": 4,
    "int64": 8, "uint64": 8,
}
# fmt: on


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
