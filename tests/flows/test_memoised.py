from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unprior.augment.memoised import Work, memoised_map
from unprior.augment.shards import in_threads, run_here


class Spelt(NamedTuple):
    word: str
    codes: np.ndarray


@dataclass
class Spelling(Work):
    shard_size: int = 3
    fails_at: str | None = None
    shards: list = field(default_factory=list)
    loads: int = 0
    value_type = Spelt | str

    def load(self):
        self.loads += 1

    def compute(self, loaded, items, advance):
        self.shards.append(items)
        for word in items:
            if word == self.fails_at:
                raise OSError("cut off")
            yield "no letters" if word == "?" else Spelt(word, np.array([[ord(c), 1] for c in word], "f2").T)

    def summary(self, value):
        return (len(value),)


@pytest.mark.parametrize("run", [run_here, in_threads(2)])
@given(words=st.lists(st.text("abc", max_size=2)), known=st.sets(st.text("abc", max_size=2)))
def test_each_distinct_key_that_is_not_known_is_computed_once(tmp_path_factory, run, words, known):
    work, folder = Spelling(), tmp_path_factory.mktemp("shards")
    memo = memoised_map(words, work, folder, label="x", known=dict.fromkeys(known, "known"), run=run)
    new = set(words) - known
    assert list(memo) == list(dict.fromkeys(words))
    assert sorted(word for shard in work.shards for word in shard) == sorted(new)
    assert (memo.computed, memo.reused, work.loads) == (len(new), len(set(words) & known), int(bool(new)))
    for word in new:
        assert memo[word].codes.dtype == np.float16 and memo.summary(word) == [2]
        assert memo[word].codes.T.tolist() == [[ord(letter), 1] for letter in word]
    assert all(memo[word] == "known" and memo.summary(word) == [5] for word in set(words) & known)


def test_a_build_that_was_cut_off_goes_on_with_the_same_shards(tmp_path):
    with pytest.raises(OSError, match="cut off"):
        memoised_map("abcdefg?", Spelling(fails_at="e"), tmp_path, label="x")
    memo = memoised_map("abcdefg?", work := Spelling(), tmp_path, label="x")
    assert work.shards == [["d", "e", "f"], ["g", "?"]]
    assert (memo["a"].word, memo["?"], memo.computed) == ("a", "no letters", 5)


def test_with_a_total_items_are_read_only_as_they_are_needed(tmp_path):
    work = Spelling()

    def stream():
        for number in range(9):
            assert len(work.shards) == number // 3
            yield str(number)

    assert memoised_map(stream(), work, tmp_path, label="x", key=int, total=9)[8].word == "8"
