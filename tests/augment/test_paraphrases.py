import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unprior.augment.paraphrases.choice import Paraphraser, ParaphraseSettings
from unprior.augment.paraphrases.guard import Guard
from unprior.augment.paraphrases.lexicons import Lexicon, PpdbLexicon
from unprior.augment.paraphrases.swaps import phrase_swaps, word_swaps
from unprior.augment.paraphrases.wordnet import find_wordnet, open_wordnet
from unprior.userio.errors import UserError


@pytest.mark.parametrize(
    ("original", "candidate", "reason"),
    [
        ("How many dogs are there?", "Are there dogs?", "kind of question"),
        ("Where is the cat?", "What is the cat?", "kind of question"),
        ("Is the door open?", "Is the door not open?", "negation"),
        ("Isn't it raining?", "Is it raining?", "negation"),
        ("Are there two cats?", "Are there three cats?", "numbers"),
        ("Is the red car behind the blue bus?", "Is the blue car behind the red bus?", "colours"),
        ("What is on the left?", "What is on the right?", "directions"),
        ("How do you turn on the tap?", "How do you turn off the tap?", "directions"),
        ("What color is the car in front?", "What color is the car behind?", "directions"),
        ("Is the door open?", "Is the door closed?", "things asked about"),
        ("How many pans are there?", "How many panniers are there?", "things asked about"),
        ("What color is the tie?", "What color is the jacket?", "things asked about"),
        ("What is the man holding?", "What is the woman holding?", "things asked about"),
        ("How many tall trees are there?", "How many trees are there?", "things asked about"),
        ("What # is the bus?", "What's the bus?", "things asked about"),
        ("Is it a couch or a bed?", "Is it a sofa or a bed?", "structure"),
        ("Is the cat on the dog?", "Is the dog on the cat?", "structure"),
        ("What is the man holding?", "What is holding the man?", "structure"),
        ("Is this a kitchen?", "Is there a kitchen?", "structure"),
        ("What is the dog's owner doing?", "What is the dog of the owner doing?", "structure"),
        ("How many people are pushing?", "How many people are pushed?", "things asked about"),
        ("What color is the bike?", "What couleur is le bike?", "foreign words"),
        ("Is it raining?", "Was it raining?", "tense"),
        ("What color is the cat?", "What color the cat is?", "grammar"),
        ("J", "Joint Committee on the Environment and Public Health", "length"),
    ],
)
def test_the_guard_rejects_a_changed_question_and_says_why(original, candidate, reason):
    assert Guard(Lexicon()).objection(original, candidate) == reason


@pytest.mark.parametrize(
    ("original", "candidate"),
    [
        ("What color is the girl's hat?", "What is the colour of the hat of the girl?"),
        ("How many cows do you see?", "How many cows are there in the photo?"),
        ("Who is flying the kite?", "Who flies the kite?"),
        ("Did he switch the lamp off?", "Did he switch off the lamp?"),
        ("Are there 2 kids next to the sofa?", "Are there two children beside the couch?"),
        ("Is this a zoo?", "Is it a zoo?"),
        ("What is the child near the fence eating?", "What does the child eat near the fence?"),
    ],
)
def test_the_guard_lets_rewording_through(original, candidate):
    assert Guard(Lexicon()).objection(original, candidate) is None


def test_the_papers_examples_are_accepted(real_data, wordnet, encoder):
    pairs = [json.loads(line) for line in (real_data / "ddg_paraphrases.jsonl").read_text().splitlines()]
    offers = {pair["question"]: {"fr": [pair["paraphrase"]], "de": []} for pair in pairs}
    chosen, _ = Paraphraser(ParaphraseSettings(), wordnet, encoder)(offers)
    assert sum(paraphrase.route == "fr" for paraphrase in chosen.values()) >= 10


PIECES = (
    "what how many is are the a 's of or on up going to there this do you think see not dog dogs in picture ?".split()
)
SENTENCES = st.lists(st.sampled_from(PIECES), max_size=9).map(" ".join)


@given(SENTENCES, SENTENCES)
def test_the_guard_takes_any_text_and_never_lets_a_new_thing_in(original, candidate):
    guard = Guard(Lexicon())
    guard.objection(original, candidate)
    assert guard.objection(original, f"{candidate} giraffe") is not None


def test_swaps_keep_inflection_mend_the_article_and_leave_names_and_quotes(wordnet):
    assert list(word_swaps("Are the buckets wet?", wordnet)) == ["Are the pails wet?"]
    assert "Is it an automobile?" in list(word_swaps("Is it a car?", wordnet))
    assert "Where are the kids?" in list(word_swaps("Where are the children?", wordnet))
    assert not list(word_swaps('Does it say "big car" on Main Street?', wordnet))
    assert not list(word_swaps("Where is the controller?", wordnet))
    assert "How many forks can be seen?" in list(phrase_swaps("How many forks are there?", wordnet))


def test_half_of_a_compound_has_no_synonym(wordnet):
    assert Guard(wordnet).objection("Is the hot dog good?", "Is the hot canine good?") == "structure"


def test_ppdb_gives_only_equivalent_single_words(tmp_path):
    (tmp_path / "ppdb").write_text(
        "[NN] ||| mug ||| cup ||| PPDB2.0Score=NA ||| 0-0 ||| Equivalence\n"
        "[NN] ||| mug ||| dish ||| PPDB2.0Score=3 ||| 0-0 ||| ForwardEntailment\n"
        "[NN] ||| mug ||| mugs ||| PPDB2.0Score=3 ||| 0-0 ||| Equivalence\n"
        "[NP] ||| mug ||| [NP,1] cup ||| PPDB2.0Score=3 ||| 0-0 ||| Equivalence\n"
    )
    assert PpdbLexicon(tmp_path / "ppdb").synonyms("mug") == ["cup"]
    (tmp_path / "ppdb").write_text("mug\tcup\n")
    with pytest.raises(UserError, match="line 1"):
        PpdbLexicon(tmp_path / "ppdb")


OFFERS = {
    "What color is the car in front?": {
        "fr": ["what color is the car in front", "What color is the car behind?"],
        "de": ["Which colour is that automobile in front?", "What is the color of the car in front?"],
    },
    "Is the couch torn?": {"fr": ["Is the chair torn?"], "de": [""]},
    "Why?": {"fr": ["Why!"], "de": ["Why not?"]},
}


def test_the_most_similar_survivor_wins_then_a_synonym_then_the_original(wordnet, encoder):
    chosen, rejected = Paraphraser(ParaphraseSettings(), wordnet, encoder)(OFFERS)
    assert [paraphrase[:2] for paraphrase in chosen.values()] == [
        ("What is the color of the car in front?", "de"),
        ("Is the sofa torn?", "synonym"),
        ("Why?", "unchanged"),
    ]
    before, after = encoder(["Is the couch torn?", "Is the sofa torn?"])
    assert chosen["Is the couch torn?"].similarity == pytest.approx(before @ after, abs=1e-3)
    assert (rejected["same as the original"], rejected["directions"], rejected["negation"]) == (2, 1, 1)


def test_the_floor_applies_and_the_guard_can_be_switched_off(wordnet, encoder):
    strict, _ = Paraphraser(ParaphraseSettings(min_similarity=0.9999), wordnet, encoder)(OFFERS)
    assert {paraphrase.route for paraphrase in strict.values()} == {"unchanged"}
    unguarded, _ = Paraphraser(ParaphraseSettings(guard=False), wordnet, encoder)(OFFERS)
    assert [unguarded[text].text for text in ("Is the couch torn?", "Why?")] == ["Is the chair torn?", "Why not?"]


@pytest.mark.parametrize("kind", ["folder", "zip"])
def test_a_wordnet_that_others_can_write_or_that_is_linked_opens(wordnet, tmp_path, kind):
    if not (source := find_wordnet()).is_dir():
        pytest.skip("WordNet is installed as a zip")
    (shared := tmp_path / "wordnet").mkdir()
    for path in source.iterdir():
        (shared / path.name).symlink_to(path)
    shared.chmod(0o777)
    if kind == "zip":
        with zipfile.ZipFile(shared := tmp_path / "wordnet.zip", "w") as archive:
            for path in source.iterdir():
                archive.write(path, f"wordnet/{path.name}")
        shared.chmod(0o666)
    assert open_wordnet(shared).synsets("sofa")[0].lemma_names() == ["sofa", "couch", "lounge"]
