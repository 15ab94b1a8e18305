"""Train a small GPT to predict the next character of a text, then let it write.

By default the text is the language reference that comes with Python, so nothing is downloaded.
"""

import argparse
import sys
from pydoc_data.topics import topics

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from tqdm import tqdm

import dezero
import dezero.functions as F
from dezero.models import GPT
from dezero.optimizers import AdamW, ClipGrad, CosineDecay, WarmUp
from dezero.utils.storage import user_path

FULL = {"context_size": 64, "dim": 128, "heads": 4, "layers": 3}
QUICK = {"context_size": 16, "dim": 24, "heads": 2, "layers": 1}
BATCH = 16


def read_text(path):
    """The file's text, from UTF-8 or, where a byte order mark says so, UTF-16."""
    utf16 = path.read_bytes()[:2] in (b"\xff\xfe", b"\xfe\xff")
    try:
        return path.read_text("utf-16" if utf16 else "utf-8-sig")
    except UnicodeError:
        sys.exit(f"error: {path} is not UTF-8 text: save it in that encoding")


def loss_on(model, windows):
    """The cross-entropy of each character of windows (N, L + 1), given those before it."""
    logits = model(windows[:, :-1])
    return F.softmax_cross_entropy(logits.reshape(-1, model.vocab_size), windows[:, 1:].ravel())


def train(model, windows, steps):
    optimizer = AdamW(lr=3e-3).setup(model)
    optimizer.set_schedule(WarmUp(steps // 20 + 1, then=CosineDecay(steps, final=0.1)))
    optimizer.add_hook(ClipGrad(1.0))
    for _ in (progress := tqdm(range(steps), unit="step")):
        loss = loss_on(model, windows[np.random.randint(len(windows), size=BATCH)])
        model.cleargrads()
        loss.backward()
        optimizer.update()
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)


def evaluate(model, windows):
    """The loss on up to 16 batches of evenly spaced windows."""
    windows = windows[:: -(-len(windows) // (16 * BATCH))]
    batches = np.split(windows, range(BATCH, len(windows), BATCH))
    with dezero.no_grad():
        return sum(loss_on(model, batch).item() * len(batch) for batch in batches) / len(windows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=user_path, metavar="FILE", help="a text to learn from")
    parser.add_argument("--steps", type=int, help="by default 2000, or 150 with --quick")
    parser.add_argument("--prompt", help="what to continue; by default, the text's first character")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="a tiny model, for a few seconds")
    args = parser.parse_args()
    if args.steps is not None and args.steps < 1:
        parser.error("--steps must be at least 1")
    if args.text and not args.text.is_file():
        parser.error(f"{args.text} is not a file")

    text = read_text(args.text) if args.text else "\n".join(topics.values())
    sizes, alphabet = QUICK if args.quick else FULL, sorted(set(text))
    window, prompt = sizes["context_size"] + 1, args.prompt or text[:1]
    if len(text) < 10 * window:
        parser.error(f"the text has {len(text)} characters, but {10 * window} are needed")
    if unknown := set(prompt) - set(alphabet):
        parser.error(f"the prompt has characters that the text lacks: {sorted(unknown)}")
    id_of = {character: i for i, character in enumerate(alphabet)}
    ids = np.fromiter(map(id_of.get, text), np.int32)
    seen, held_out = (sliding_window_view(x, window) for x in np.split(ids, [-(len(ids) // 10)]))

    dezero.seed(args.seed)
    model = GPT(len(alphabet), **sizes)
    before = evaluate(model, held_out)
    train(model, seen, args.steps or (150 if args.quick else 2000))
    print(f"held-out loss: {before:.3f} before, {evaluate(model, held_out):.3f} after\n")
    written = model.generate([id_of[c] for c in prompt], 60 if args.quick else 500, temperature=0.8)
    print("".join(alphabet[i] for i in written))


if __name__ == "__main__":
    main()
