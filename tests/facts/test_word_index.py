import random

from compressbench.facts.word_index import WordIndex, words


def test_a_word_is_listed_for_just_the_texts_that_hold_it():
    rng = random.Random(0)
    vocabulary = ["".join(rng.choices("ab_1Z", k=rng.randint(1, 16))) for _ in range(3000)]
    gaps = [" ", "\n", "/", "é", "中", "\ud800", ".-"]
    sizes = [0, 1, 5, 50, 500, 30_000]
    texts = [
        "".join(word + rng.choice(gaps) for word in rng.choices(vocabulary, k=rng.choice(sizes)))[:-1]
        for _ in range(40)
    ]
    wanted = [word.encode() for word in vocabulary]
    index, held = WordIndex([*wanted, b"absent"], texts), [set(words(text)) for text in texts]
    for word in wanted:
        assert index[word] == [number for number, its in enumerate(held) if word in its]
    assert index[b"absent"] == []
    assert index[b""] == [number for number, text in enumerate(texts) if not text.isascii()]


def test_long_words_that_differ_only_in_the_middle_are_never_missed():
    texts = ["get_user_A_by_address", "get_user_B_by_address"]
    index = WordIndex(map(str.encode, texts), texts)
    assert 0 in index[b"get_user_A_by_address"]
    assert 1 in index[b"get_user_B_by_address"]


def test_the_rarest_word_is_the_one_that_the_fewest_texts_hold():
    index = WordIndex([b"src", b"main", b"x"], ["src main", "src src x", "src"])
    assert index.rarest([b"src", b"x", b"main"]) == b"main"
    assert index.rarest([]) == b""
    assert WordIndex([b"src"], [])[b"src"] == []
