"""Fine-tune a published language model on a text file, with LoRA. It needs the extra `chat`.

The last tenth of the text is held out. The adapter with the lowest loss on it is kept, and
`chat.py --adapter` loads that. Ctrl-C ends the training early.
"""

import argparse
import os
import sys

import numpy as np
from tqdm import tqdm

import dezero
import dezero.functions as F
import dezero.layers as L
from dezero.models import Decoder, from_pretrained
from dezero.optimizers import AdamW, ClipGrad, CosineDecay, WarmUp
from dezero.optional import require
from dezero.utils.storage import user_path

FEWEST_TOKENS = 100
MOST_HELD_OUT = 8  # windows that are scored
SCORE_EVERY = 10  # steps


def read_text(path):
    """The file's text, from UTF-8 or, where a byte order mark says so, UTF-16."""
    with open(path, "rb") as file:
        utf16 = file.read(2) in (b"\xff\xfe", b"\xfe\xff")
    try:
        text = path.read_text("utf-16" if utf16 else "utf-8-sig")
    except UnicodeError:
        text = None
    if text is None or "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text: save it in that encoding")
    return text


def split(ids, length):
    """All windows of the training part, and a few of the held-out part that do not overlap."""
    if len(ids) < FEWEST_TOKENS:
        raise ValueError(f"the text has {len(ids)} tokens, and needs {FEWEST_TOKENS} or more")
    training, held_out = (
        np.lib.stride_tricks.sliding_window_view(part, min(length + 1, len(part)))
        for part in np.split(np.array(ids), [len(ids) * 9 // 10])
    )
    return training, held_out[:: max(length, -(-len(held_out) // MOST_HELD_OUT))]


def loss_on(model, windows):
    """The cross-entropy of each token of windows (N, L + 1), given those before it."""
    return F.softmax_cross_entropy(model(windows[:, :-1]), windows[:, 1:], axis=-1)


def score(model, windows):
    with dezero.no_grad(), dezero.test_mode():
        return np.mean([loss_on(model, window[None]).item() for window in windows])


def train(model, training, held_out, args):
    """Returns the held-out loss at the start, and that of the adapter that was saved."""
    optimizer = AdamW(args.lr).setup(model)
    optimizer.set_schedule(WarmUp(args.steps // 20 + 1, then=CosineDecay(args.steps, final=0.1)))
    optimizer.add_hook(ClipGrad(1.0))
    first = best = score(model, held_out)
    print(f"step 0: held-out loss {first:.3f}", flush=True)
    try:
        for step in tqdm(range(1, args.steps + 1), unit="step", leave=False, disable=None):
            loss = loss_on(model, training[np.random.randint(len(training), size=args.batch)])
            model.cleargrads()
            loss.backward()
            optimizer.update()
            del loss  # and with it the graph, before the next one is built
            if step % SCORE_EVERY == 0 or step == args.steps:
                now = score(model, held_out)
                tqdm.write(f"step {step}: held-out loss {now:.3f}")
                if now < best:
                    L.save_lora(model, args.out)
                    best = now
    except KeyboardInterrupt:
        print("stopped early")
    return first, best


def run(args):
    text, transformers = read_text(args.file), require("transformers", "chat")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    model = from_pretrained(args.model, quantize=args.quantize)
    if not isinstance(model, Decoder):
        raise ValueError(f"{args.model} is a {type(model).__name__}, which writes no text")
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    ids = tokenizer.encode(text, add_special_tokens=False, verbose=False)
    parts = split(ids, min(args.length, model.context_size or args.length))
    L.add_lora(model, args.layers, args.rank)
    size = sum(param.size for param in model.params() if param.requires_grad)
    print(f"{len(ids):,} tokens; training {size:,} weights")

    first, best = train(model, *parts, args)
    if not best < first:
        raise ValueError(
            "the held-out loss did not fall, so nothing was written. Try more text, more --steps "
            "or a lower --lr"
        )
    print(f"held-out loss: {first:.3f} before, {best:.3f} after")
    print(f"wrote {args.out}: pass it to chat.py as --adapter")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("file", type=user_path, help="the text to learn from")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    add("--quantize", choices=["int8"], help="keep the frozen weights in a quarter of the memory")
    add("--layers", nargs="+", default=["query", "value", "out"], help="those that get an adapter")
    add("--rank", type=int, default=8)
    add("--steps", type=int, default=100)
    add("--batch", type=int, default=2)
    add("--length", type=int, default=128, help="of a window, in tokens")
    add("--lr", type=float, default=1e-3)
    add("--seed", type=int, default=0)
    add("--out", type=user_path, default="out/adapter.safetensors", help="where the adapter goes")
    args = parser.parse_args(argv)
    if min(args.rank, args.steps, args.batch, args.length) < 1 or not args.lr > 0:
        parser.error("--rank, --steps, --batch, --length and --lr must be positive")
    if not args.file.is_file():
        parser.error(f"{args.file} is not a file")
    if args.out.suffix.lower() not in (".safetensors", ".npz") or args.out.is_dir():
        parser.error("--out must be a file whose name ends in .safetensors or .npz")
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # it would ask for PyTorch
    if args.model.startswith("~"):
        args.model = str(user_path(args.model))

    dezero.seed(args.seed)
    try:
        run(args)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
