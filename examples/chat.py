"""Chat with a published language model in the terminal. It needs the extra `chat`.

Ctrl-C stops a reply. Type /new to start again, and /quit to leave.
"""

import argparse
import os
import sys

import dezero
import dezero.layers as L
from dezero.models import from_pretrained
from dezero.optional import require
from dezero.utils.storage import user_path


def prompt_for(messages, tokenizer, room):
    """The conversation as token ids. Its oldest turns are left out until it fits in `room`."""
    system = [message for message in messages if message["role"] == "system"]
    for start in range(len(system), len(messages), 2):
        text = tokenizer.apply_chat_template(
            system + messages[start:], add_generation_prompt=True, tokenize=False
        )
        ids = tokenizer.encode(text, add_special_tokens=False, verbose=False)
        if len(ids) <= room:
            return ids
    raise ValueError(f"that takes {len(ids)} tokens, and the model has room for {room}")


def show_reply(tokens, tokenizer):
    """Print the text of the tokens as they come, and return it."""
    ids, shown = [], ""
    try:
        for token in tokens:
            ids.append(int(token))
            # A character may take several tokens. Until it is whole, it is decoded as \ufffd.
            text = tokenizer.decode(ids, skip_special_tokens=True).rstrip("\ufffd")
            print(text[len(shown) :], end="", flush=True)
            shown = text
    except KeyboardInterrupt:
        print(" [stopped]", end="")
    print("\n")
    return shown


def converse(model, tokenizer, args):
    start = [{"role": "system", "content": args.system}] if args.system else []
    context = model.context_size or model.config.value("max_position_embeddings", 2048)
    longest = min(args.max_new_tokens, context // 2)
    stop_ids = {*model.stop_ids, tokenizer.eos_token_id} - {None}
    messages = start
    while (line := input("You: ").strip()) != "/quit":
        if line == "/new":
            messages = start
        elif line:
            asked = [*messages, {"role": "user", "content": line}]
            try:
                ids = prompt_for(asked, tokenizer, context - longest)
            except ValueError as error:
                print(f"error: {error}", file=sys.stderr)
                continue
            tokens = model.stream(
                ids, longest, args.temperature, top_p=args.top_p, stop_id=list(stop_ids)
            )
            print("Model: ", end="", flush=True)
            messages = [*asked, {"role": "assistant", "content": show_reply(tokens, tokenizer)}]


def load(args):
    """The model and its tokenizer. The first call downloads them, with progress bars."""
    transformers = require("transformers", "chat")
    model = from_pretrained(args.model, quantize=args.quantize)
    if not isinstance(model, dezero.models.Decoder):
        raise ValueError(f"{args.model} is a {type(model).__name__}, which writes no text")
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    if not tokenizer.chat_template:
        raise ValueError(f"{args.model} has no chat template: choose an Instruct model")
    if args.adapter:
        L.load_lora(model, args.adapter)
        if not args.quantize:  # Merged, it costs no time. In int8 it would be rounded.
            L.merge_lora(model)
    return model, tokenizer


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    add("--adapter", type=user_path, help="a file that lora.py wrote")
    add("--quantize", choices=["int8"], help="a quarter of the memory, and faster")
    add("--system", help="instructions for the model")
    add("--temperature", type=float, default=0.3, help="0 always takes the likeliest token")
    add("--top-p", type=float, default=0.9)
    add("--max-new-tokens", type=int, default=256, help="in one reply")
    add("--seed", type=int)
    args = parser.parse_args(argv)
    if not (args.temperature >= 0 and 0 < args.top_p <= 1 and args.max_new_tokens > 0):
        parser.error("it needs --temperature >= 0, 0 < --top-p <= 1 and --max-new-tokens > 0")
    if args.adapter and not args.adapter.is_file():
        parser.error(f"{args.adapter} is not a file")
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # it would ask for PyTorch
    if args.model.startswith("~"):
        args.model = str(user_path(args.model))
    if args.seed is not None:
        dezero.seed(args.seed)

    sys.stdout.reconfigure(errors="replace")  # Not every terminal has every character.
    try:
        model, tokenizer = load(args)
        print("Ctrl-C stops a reply. Type /new to start again, and /quit to leave.\n")
        converse(model, tokenizer, args)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    except (EOFError, KeyboardInterrupt):
        print()


if __name__ == "__main__":
    main()
