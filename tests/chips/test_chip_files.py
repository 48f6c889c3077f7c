import pickle
import re
import shutil

import pytest

import halo
from halo import chips
from halo.chips.files import FOLDER
from halo.chips.parameters import flatten

OWN = 'version = 1\nname = "Mine"\nextends = "910B3"\n'


@pytest.mark.parametrize(
    ("name", "cubes", "mhz", "l2_mib"),
    [
        ("910B1", 24, 1850, 192),
        ("910B2", 24, 1800, 192),
        ("910B2C", 24, 1800, 192),
        ("910B3", 20, 1800, 192),
        ("910B4", 20, 1650, 96),
    ],
)
def test_each_chip_has_the_published_cores_clock_and_memories(name, cubes, mhz, l2_mib):
    chip = chips.load(name)
    assert (chip.cube_cores, chip.vector_cores, chip.clock_mhz) == (cubes, 2 * cubes, mhz)
    assert (chip.memories["L2"], chip.memories["UB"]) == (l2_mib << 20, 192 << 10)


@pytest.mark.parametrize("name", chips.NAMES)
def test_every_figure_names_its_source(name):
    chip = chips.load(name)
    defaulted = ("_request_cycles", ".conflict_cycles")
    assert [key for key in flatten(chip) if not chip.sources.get(key) and not key.endswith(defaulted)] == []


def test_the_toolkits_spelling_of_a_name_works():
    assert chips.load("Ascend910B2") is chips.load("910b2")


def test_a_chip_survives_the_trip_to_another_process():
    assert pickle.loads(pickle.dumps(chips.load("910B4"))) == chips.load("910B4")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_file_changes_only_what_it_names(tmp_path, encoding):
    path = tmp_path / "my chip.toml"
    path.write_text(
        OWN + '[gm]\r\nhbm_gb_s = { value = 900, source = "测量" }\r\n', encoding=encoding, newline=""
    )
    chip = chips.load(path)
    assert flatten(chip) == flatten(chips.load("910B3")) | {"gm.hbm_gb_s": 900}
    assert (chip.name, chip.sources["gm.hbm_gb_s"]) == ("Mine", "测量")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no version"),
        ("version = 2", "version 2"),
        ("version = 1\ncube_cores = ", "not valid TOML"),
        ("version = 1\ncube_cores = 20", "vector_cores is missing"),
        ('version = 1\nextends = "910B9"', "no chip or file"),
        ('version = 1\nextends = "chip.toml"', "leads back"),
        (OWN + "[gm]\nhbm_gbs = 900", 'Did you mean "gm.hbm_gb_s"'),
        (OWN + '[gm]\nhbm_gb_s = "900 GB/s"', "without quotes or a unit"),
        (OWN + "[gm]\nhbm_gb_s = 0", "must be from"),
        (OWN + "clock_mhz = nan", "must be from"),
        (OWN + "cube_cores = 8", "vector_cores = 16"),
        (OWN + "[memories]\nUB = 192", "bytes"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, text, message):
    path = tmp_path / "chip.toml"
    path.write_text(text)
    with pytest.raises(halo.FormatError, match=re.escape(message)):
        chips.load(path)


def test_a_copy_of_one_of_our_files_works_in_any_folder(tmp_path):
    copy = shutil.copy(FOLDER / "910B4.toml", tmp_path)

    assert flatten(chips.load(copy)) == flatten(chips.load("910B4"))


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(halo.ArgumentError, match="910B2C"):
        chips.load("910B")
