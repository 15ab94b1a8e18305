"""Times published models beside transformers and llama.cpp. Run it on an idle machine.

It downloads three models, 700 MB in all. Each framework has a process of its own. The run stops
unless their results agree, and then they take turns, round after round. The result is a table in
Markdown: the median times, and their ratios with the quartiles. Times of decoding include reading
the prompt.

Give it a llama.cpp that was built for your processor. conda-forge's build uses no AVX.
"""

import argparse
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from operator import methodcaller
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from transformers import AutoTokenizer

import dezero
import dezero.functions as F
from benchmarks.published.jobs import DISTILGPT2, JOBS, NEW_TOKENS, PROMPT, SMOLLM2, TITLES
from benchmarks.report import grid, spread
from benchmarks.run import answer, ask

PEERS = ("transformers", "llama.cpp")
TOLERANCE, INT8_TOLERANCE = 1e-3, 2e-2
COLUMNS = ["Eager", "Compiled", "Eager on int8", "Peer"]
COLUMNS += ["Speed-up, eager", "Speed-up, compiled", "Time over 1 prompt"]
WINDOWS, WINDOW_LENGTH = 4, 512  # of the text on which perplexity is measured


def start(job, column):
    command = [sys.executable, "-m", "benchmarks.published.worker", job, column]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, text=True, bufsize=1, **pipes)


def check_agreement(results):
    """Generated tokens must be the same, and other numbers close."""
    expected = results.get("transformers", next(iter(results.values())))
    for column, sizes in results.items():
        for size, got in sizes.items():
            tolerance = INT8_TOLERANCE if "int8" in column else TOLERANCE
            relative = 0 if np.asarray(got).dtype.kind == "i" else tolerance
            np.testing.assert_allclose(got, expected[size], relative, TOLERANCE, err_msg=column)


def llama_timer(program, folder):
    """Each round takes the faster of llama.cpp's two kinds of attention."""
    from benchmarks.published import llama_cpp  # here, since only this needs `gguf`

    llama_cpp.write_q8_0(SMOLLM2, path := Path(folder, "q8_0.gguf"))
    run = partial(llama_cpp.seconds, program, path, PROMPT, NEW_TOKENS, dezero.get_num_threads())
    return lambda: {"1 prompt": min(run(flash_attention=False), run(flash_attention=True))}


def take_turns(timers, count):
    """For each column and size, the seconds of each round."""
    rounds = [{column: timer() for column, timer in timers.items()} for _ in range(count)]
    return {
        column: {size: np.array([each[column][size] for each in rounds]) for size in sizes}
        for column, sizes in rounds[0].items()
    }


def measure(job, args):
    with ExitStack() as stack:
        columns = [column for column in JOBS[job] if column not in args.without]
        workers = {column: stack.enter_context(start(job, column)) for column in columns}
        check_agreement({column: answer(worker) for column, worker in workers.items()})
        timers = {column: partial(ask, worker) for column, worker in workers.items()}
        if job == "int8" and "llama.cpp" not in args.without:
            folder = stack.enter_context(TemporaryDirectory())
            timers["llama.cpp"] = llama_timer(args.llama_bench, folder)
        return take_turns(timers, args.rounds)


def rows_of(job, seconds):
    """A row of the table for each size: its cells by title."""
    peer, rows = next((column for column in seconds if column in PEERS), None), {}
    for column, sizes in seconds.items():
        for size, times in sizes.items():
            row = rows.setdefault(f"{TITLES[job]}, {size}", {})
            row["Peer" if column == peer else column.capitalize()] = (
                f"{1000 * np.median(times):.0f}" + (f" ({peer})" if column == peer else "")
            )
            if column != peer and size in seconds.get(peer, ()):
                row[f"Speed-up, {column}"] = spread(seconds[peer][size] / times)
            if column == "compiled" and size == "4 prompts":
                row["Time over 1 prompt"] = spread(times / sizes["1 prompt"])
    return rows


def table(corner, rows, titles):
    return grid(corner, rows, {title: methodcaller("get", title, "") for title in titles})


def perplexity(model, windows):
    with dezero.no_grad(), dezero.test_mode():
        losses = [F.softmax_cross_entropy(model(ids[:-1]), ids[1:]).item() for ids in windows]
    return np.exp(np.mean(losses))


def perplexity_table(text):
    rows = {}
    for name in (DISTILGPT2, SMOLLM2):
        ids = AutoTokenizer.from_pretrained(name).encode(text, verbose=False)
        count = min(WINDOWS, len(ids) // WINDOW_LENGTH)
        if not count:
            sys.exit(f"the text has {len(ids)} tokens, and needs {WINDOW_LENGTH} or more")
        windows = np.reshape(ids[: count * WINDOW_LENGTH], (count, WINDOW_LENGTH))
        plain, int8 = (
            perplexity(dezero.models.from_pretrained(name, quantize=scheme), windows)
            for scheme in (None, "int8")
        )
        rows[name.split("/")[1]] = {
            "Tokens": str(windows.size),
            "float32": f"{plain:.2f}",
            "int8": f"{int8:.2f}",
            "Change": f"{int8 / plain - 1:+.2%}",
        }
    return table("Perplexity", rows, ["Tokens", "float32", "int8", "Change"])


def main():
    names, pages = [*JOBS, "perplexity"], Path(__file__).parents[2] / "docs"
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("jobs", nargs="*", help=f"by default all: {', '.join(names)}")
    add("--rounds", type=int, default=5)
    add("--without", nargs="+", default=[], choices=[*JOBS["lora"], "llama.cpp"])
    add("--llama-bench", default="llama-bench", help="the path of that program of llama.cpp")
    add("--text", type=Path, default=pages / "architecture.md", help="UTF-8, for the perplexity")
    args = parser.parse_args()
    jobs = args.jobs or names
    if unknown := set(jobs) - set(names):
        parser.error(f"no such job: {', '.join(unknown)}")
    if args.rounds < 1:
        parser.error("--rounds must be positive")
    if "int8" in jobs and "llama.cpp" not in args.without and not shutil.which(args.llama_bench):
        parser.error(f"{args.llama_bench} is missing: give --llama-bench, or --without llama.cpp")
    rows, tables, began = {}, [], time.perf_counter()
    for job in jobs:
        print(f"{time.perf_counter() - began:4.0f} s: {job}", file=sys.stderr)
        if job == "perplexity":
            tables.append(perplexity_table(args.text.expanduser().read_text("utf-8-sig")))
        else:
            rows |= rows_of(job, measure(job, args))
    if rows:
        tables.insert(0, table("Milliseconds", rows, COLUMNS))
    print("\n\n".join(tables))


if __name__ == "__main__":
    main()
