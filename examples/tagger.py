"""Train a bidirectional LSTM to tag the words of sentences, which a small grammar writes.

In "the light rains fall" and "the light rains", only the later words tell what "light" is. So a
tagger that reads from left to right (--one-way) must guess, and one that reads both ways need not.
"""

import argparse

import numpy as np

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero.optimizers import Adam

WORDS = {
    "DET": ["the", "a", "every", "some"],
    "ADJ": ["light", "cold", "green", "old", "round", "small"],
    "NOUN": ["light", "cold", "green", "round", "rains", "dog", "boats", "ducks"],
    "VERB": ["rains", "boats", "ducks", "fall", "sees", "likes"],
    "PREP": ["near", "under", "round"],
}
TAGS = list(WORDS)
VOCABULARY = ["<padding>", *sorted({word for words in WORDS.values() for word in words})]
NO_TAG = -1  # the label of padding


def sentence():
    """The ids of the words of a random sentence, and the ids of their tags."""

    def phrase():
        return ["DET", *["ADJ"] * np.random.randint(3), "NOUN"]

    tags = [*phrase(), "VERB"]
    while np.random.rand() < 0.5:
        tags += ["PREP", *phrase()]
    ids = [VOCABULARY.index(np.random.choice(WORDS[tag])) for tag in tags]
    return np.array(ids), np.array([TAGS.index(tag) for tag in tags])


class Tagger(dezero.Model):
    """Word ids (N, T) and the sentences' lengths (N,) to logits (N, T, tags)."""

    def __init__(self, bidirectional):
        self.embed = L.EmbedID(len(VOCABULARY), 16)
        self.lstm = L.LSTMSequence(32, bidirectional=bidirectional)
        self.out = L.Linear(len(TAGS))

    def forward(self, ids, lengths):
        y, _ = self.lstm(self.embed(ids), lengths=lengths)
        return self.out(y)


def loss(y, t):
    return F.softmax_cross_entropy(y, t, axis=-1, ignore_index=NO_TAG)


def accuracy(y, t):
    return F.accuracy(y, t, axis=-1, ignore_index=NO_TAG)


def batches(count):
    """Each is (ids, lengths, tags), padded to its longest sentence."""
    pad = dezero.PadCollate(fill=(0, NO_TAG), lengths=True)
    return dezero.DataLoader([sentence() for _ in range(count)], 32, collate=pad)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--one-way", action="store_true", help="read from left to right only")
    args = parser.parse_args(argv)
    if args.epochs < 1:
        parser.error("--epochs must be at least 1")

    np.random.seed(args.seed)
    train_set, test_set = batches(1000), batches(300)
    model = Tagger(bidirectional=not args.one_way)
    dezero.fit(model, train_set, loss=loss, optimizer=Adam(0.02), epochs=args.epochs)
    score = dezero.evaluate(model, test_set, loss=loss, metrics=[accuracy])["accuracy"]
    print(f"accuracy {score:.1%} on the words of 300 more sentences")

    for text in ("the light rains fall", "the light rains"):
        ids = np.array([[VOCABULARY.index(word) for word in text.split()]])
        with dezero.no_grad():
            tags = model(ids, lengths=None).data[0].argmax(axis=1)
        print(*[f"{word}/{TAGS[tag]}" for word, tag in zip(text.split(), tags, strict=True)])


if __name__ == "__main__":
    main()
