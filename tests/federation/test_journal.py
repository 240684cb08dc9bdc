"""A site's journal shows any change to it."""

import random

import pytest

from fedweave.crypto.keys import Identity
from fedweave.runs.federation.journal import BrokenJournalError, Journal


@pytest.fixture
def journal(tmp_path):
    journal = Journal(tmp_path, Identity())
    for number in range(5):
        journal.add("approved", ticket=str(number), reason='a "line"\nmore, é')
    return journal


def lines(journal):
    return journal.path.read_bytes().splitlines(keepends=True)


def test_any_changed_byte_is_found_and_its_line_named(journal):
    assert journal.verify().lines == 5
    whole, rng = journal.path.read_bytes(), random.Random(0)
    for _ in range(150):
        place = rng.randrange(len(whole))
        journal.path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << rng.randrange(8)]) + whole[place + 1 :])
        number = whole[:place].count(b"\n") + 1
        with pytest.raises(BrokenJournalError, match=f"line {number}: was changed"):
            journal.verify()


@pytest.mark.parametrize(
    ("order", "problem"),
    [
        ([0, 1, 3, 4], "line 3: does not follow"),
        ([0, 2, 1, 3, 4], "line 2: does not follow"),
        ([0, 1, 2, 3, 4, 4], "line 6: does not follow"),
        ([0, 1, 2], "ends at line 3, but 5 were written"),
        ([], "ends at line 0, but 5 were written"),
    ],
)
def test_lines_that_were_removed_or_moved_show_also_after_more_are_written(journal, order, problem):
    written = lines(journal)
    journal.path.write_bytes(b"".join(written[number] for number in order))
    with pytest.raises(BrokenJournalError, match=problem):
        journal.verify()
    journal.add("approved", ticket="later")
    with pytest.raises(BrokenJournalError):
        journal.verify()


def test_the_end_cannot_be_cut_off_together_with_the_head(journal, tmp_path):
    journal.path.write_bytes(b"".join(lines(journal)[:3]))
    (tmp_path / "journal.head").unlink()
    with pytest.raises(BrokenJournalError, match="is missing or false"):
        journal.verify()
    journal.add("approved", ticket="later")
    with pytest.raises(BrokenJournalError, match=r"line 4: journal\.head was missing"):
        journal.verify()


def test_an_older_copy_shows_against_a_hash_that_was_kept(journal, tmp_path):
    older = {path: path.read_bytes() for path in (journal.path, tmp_path / "journal.head")}
    first = journal.verify().hash
    journal.add("refused", ticket="later")
    second = journal.verify(first).hash
    for path, content in older.items():
        path.write_bytes(content)
    with pytest.raises(BrokenJournalError, match="it was put back"):
        journal.verify(second)


def test_a_crash_between_a_line_and_its_head_breaks_nothing(journal, tmp_path):
    head = (tmp_path / "journal.head").read_bytes()
    journal.add("approved", ticket="unheaded")
    (tmp_path / "journal.head").write_bytes(head)
    assert journal.verify().lines == 6
    journal.add("approved", ticket="next")
    assert [one["ticket"] for one in journal.events()][-2:] == ["unheaded", "next"]
    assert journal.verify().lines == 7


@pytest.mark.parametrize("before", [0, 2])
def test_a_torn_write_is_cut_off_and_recorded(tmp_path, before):
    journal = Journal(tmp_path, Identity())
    for _ in range(before):
        journal.add("approved")
    with journal.path.open("ab") as file:
        file.write(b'{"format": 1, "li')
    assert journal.verify().lines == before
    journal.add("refused")
    assert journal.verify().lines == before + 2
    assert [(one["event"], one.get("bytes")) for one in journal.events()][-2:] == [("torn", 17), ("refused", None)]
