"""Writes a project's files, and never over a file that an earlier export did not leave there as it is."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from halo.errors import ArgumentError, FormatError

MANIFEST = ".halo-export.json"
_VERSION = 1


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Afterwards `folder` has `files`, and none of those from earlier exports that nobody has changed."""
    try:
        ours = _untouched(folder)
        _check_free(folder, files, ours)
        folder.mkdir(parents=True, exist_ok=True)
        digests = {name: [_digest(content)] for name, content in files.items()}
        # Until all is written either content may be found, so that an export that is cut short can be redone.
        _write_manifest(folder, {name: ours.get(name, []) + digests.get(name, []) for name in ours | digests})
        for name, content in files.items():
            _replace(folder / name, content)
        for name in ours.keys() - files.keys():
            (folder / name).unlink()
        _write_manifest(folder, digests)
    except OSError as error:
        raise ArgumentError(f'Cannot export to "{folder}"', str(error)) from None


def _check_free(folder: Path, files: Mapping[str, bytes], ours: Mapping[str, list[str]]) -> None:
    taken = [name for name in files if name not in ours and _is_in_the_way(folder, name, files[name])]
    if taken:
        listed = ", ".join(taken[:6]) + (", ..." if len(taken) > 6 else "")
        raise ArgumentError(
            f'Exporting to "{folder}" would overwrite {listed}',
            "halo did not write that, or it was changed since. Nothing was written.",
            "Move it away, or export to another folder.",
        )


def _is_in_the_way(folder: Path, name: str, content: bytes) -> bool:
    path = folder / name
    parents = [folder / parent for parent in PurePosixPath(name).parents][:-1]
    if (
        any(each.is_symlink() or (each.exists() and not each.is_dir()) for each in parents)
        or path.is_symlink()
    ):
        return True
    return path.exists() and not (path.is_file() and path.read_bytes() == content)


def _untouched(folder: Path) -> dict[str, list[str]]:
    """The files that an export wrote and that still hold what it wrote."""
    found = {}
    for name, digests in _read_manifest(folder / MANIFEST).items():
        path = folder / name
        inside = path.resolve() == folder.resolve() / name and ".." not in PurePosixPath(name).parts
        if (
            inside
            and not os.path.isabs(name)
            and path.is_file()
            and (digest := _digest(path.read_bytes())) in digests
        ):
            found[name] = [digest]
    return found


def _read_manifest(path: Path) -> dict[str, list[str]]:
    if not path.exists():
        return {}
    way_out = "Delete the project that it belongs to, or export to another folder."
    try:
        manifest = json.loads(path.read_bytes())
        version, files = manifest["version"], manifest["files"]
        if version == _VERSION:
            return {str(name): list(digests) for name, digests in files.items() if "\0" not in name}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise FormatError(f'"{path}" is not the list of files that an export leaves', way_out) from None
    raise FormatError(f'"{path}" has version {version!r:.20}, and this halo reads {_VERSION}', way_out)


def _write_manifest(folder: Path, digests: Mapping[str, list[str]]) -> None:
    text = json.dumps({"version": _VERSION, "files": digests}, indent=1, sort_keys=True)
    _replace(folder / MANIFEST, f"{text}\n".encode())


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".halo-") as scratch:
        draft = Path(scratch, path.name)
        draft.write_bytes(content)
        if content.startswith(b"#!") and path.suffix == ".sh":
            draft.chmod(draft.stat().st_mode | 0o111)
        draft.replace(path)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
