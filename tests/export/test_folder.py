import json

import pytest

import halo
from halo.backend_ascend.export.folder import MANIFEST, write_files

FILES = {"kernel.cpp": b"one", "data/x.bin": b"two"}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_second_export_replaces_the_first_and_keeps_the_users_own_files(tmp_path):
    write_files(tmp_path, FILES)
    (tmp_path / "data" / "mine.bin").write_bytes(b"mine")

    write_files(tmp_path, {"kernel.cpp": b"new"})

    found = contents(tmp_path)
    assert found.pop(MANIFEST) and found == {"kernel.cpp": b"new", "data/mine.bin": b"mine"}


@pytest.mark.parametrize("exported_before", [False, True])
def test_a_file_that_the_user_wrote_or_edited_stops_the_export_before_anything_changes(
    tmp_path, exported_before
):
    if exported_before:
        write_files(tmp_path, FILES)
    (tmp_path / "kernel.cpp").write_bytes(b"edited")
    before = contents(tmp_path)

    with pytest.raises(halo.ArgumentError, match=r"would overwrite kernel\.cpp"):
        write_files(tmp_path, {"data/x.bin": b"other", "kernel.cpp": b"new"})

    assert contents(tmp_path) == before


def test_an_edited_file_that_is_no_longer_needed_stays(tmp_path):
    write_files(tmp_path, FILES)
    (tmp_path / "data" / "x.bin").write_bytes(b"edited")

    write_files(tmp_path, {"kernel.cpp": b"new"})

    assert (tmp_path / "data" / "x.bin").read_bytes() == b"edited"


def test_nothing_is_written_through_a_link(tmp_path):
    project, elsewhere = tmp_path / "project", tmp_path / "elsewhere"
    project.mkdir(), elsewhere.mkdir()
    (project / "data").symlink_to(elsewhere)

    with pytest.raises(halo.ArgumentError, match=r"data/x\.bin"):
        write_files(project, FILES)

    assert not contents(elsewhere)


def test_a_manifest_cannot_have_a_file_outside_the_folder_deleted(tmp_path):
    write_files(tmp_path / "project", FILES)
    (tmp_path / "outside").write_bytes(b"one")
    manifest = json.loads((tmp_path / "project" / MANIFEST).read_text())
    manifest["files"].update(
        dict.fromkeys(["../outside", str(tmp_path / "outside")], manifest["files"]["kernel.cpp"])
    )
    (tmp_path / "project" / MANIFEST).write_text(json.dumps(manifest))

    write_files(tmp_path / "project", FILES)

    assert (tmp_path / "outside").exists()


@pytest.mark.parametrize(
    "text", ["", '{"version": 1', "[]", '{"version": 2, "files": {}}', '{"version": 1, "files": 3}']
)
def test_a_manifest_that_cannot_be_read_is_a_format_error(tmp_path, text):
    (tmp_path / MANIFEST).write_text(text)
    with pytest.raises(halo.FormatError, match="export to another folder"):
        write_files(tmp_path, FILES)


def test_a_file_in_place_of_the_folder_is_refused(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(halo.ArgumentError, match="Cannot export"):
        write_files(tmp_path / "file", FILES)


def test_a_chip_whose_name_could_not_be_passed_to_cann_is_refused(tmp_path):
    (tmp_path / "chip.toml").write_text('version = 1\nextends = "910B2"\nname = "mine; true"')
    y = halo.ops.relu(halo.Input("x", (8,), "float32"))
    with pytest.raises(halo.ArgumentError, match="npu-smi"):
        halo.build(y, chip=tmp_path / "chip.toml").export(tmp_path / "op", "aclnn")


def test_inputs_are_passed_in_the_order_of_their_declarations(tmp_path):
    a, b = (halo.Input(name, (8,), "float32") for name in "ab")
    halo.build(halo.ops.compute("y", (8,), lambda i: b[i] - a[i])).export(tmp_path)
    assert "def run(a, b):" in (tmp_path / "y_op" / "__init__.py").read_text()
