import io
import sys

from halo import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_what_a_program_prints_meanwhile_stays_on_its_standard_output(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stderr", Terminal())
    with progress.working("Tuning"):
        print("mine")
    assert capsys.readouterr().out == "mine\n"


def test_a_loop_within_a_task_shares_its_display_and_leaves_none_behind(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", -1)
    with progress.working("Building"):
        rows = [
            [(task.description, task.completed) for task in progress._display().tasks]
            for _ in progress.tracked("ab", "Scheduling")
        ]
    assert rows == [[("Building", 0), ("Scheduling", done)] for done in (0, 1)]
    assert not progress._display().live.is_started
