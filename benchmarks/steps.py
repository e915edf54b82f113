"""The whole decode step of each benchmark model, beside llama.cpp and the floor.

    python benchmarks/steps.py measure steps.csv                       # with the shipped tunings
    python benchmarks/steps.py measure steps.csv --db steps.db --tune 60 --only llama-3.2-1b
    python benchmarks/steps.py show steps.csv --svg docs/steps.svg     # needs no GPU

`measure` replaces only the rows that it times, so the models may be taken a few at a time.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape

HERE = Path(__file__).parent
SHORT_CONTEXT, LONG_CONTEXT = 176, 4144
RUNS = ((1, SHORT_CONTEXT), (1, LONG_CONTEXT), (8, SHORT_CONTEXT), (32, SHORT_CONTEXT))  # batches and contexts


class Model(NamedTuple):
    name: str  # of its config in models/
    title: str
    weights: str
    mix: str
    peer_mix: str


MODELS = (
    *(
        Model(title.lower(), title, weights, weights.lower(), weights.lower().removesuffix("_packed"))
        for title in ("Llama-3.2-1B", "Qwen2.5-1.5B", "Llama-3.1-8B")
        for weights in ("bf16", "bf16_packed", "Q4_K_M")
    ),
    Model("qwen3-30b-a3b", "Qwen3-30B-A3B", "Q4_K_M", "q4_k_m", "q4_k_m"),
    Model("gpt-oss-20b", "gpt-oss-20b", "MXFP4", "q8_0", "mxfp4"),  # its config keeps the experts in mxfp4
)


class Time(NamedTuple):
    device: str
    us: float
    floor_us: float  # 0 on the emulator


Key = tuple[str, str, int, int]  # the model's name, its weights, the batch and the context
Times = dict[Key, Time]


def read_times(path: Path) -> Times:
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows, times = csv.DictReader(file), {}
        try:
            for row in rows:
                key = row["model"], row["weights"], int(row["batch"]), int(row["context"])
                times[key] = Time(row["device"], float(row["us"]), float(row["floor_us"] or 0))
        except KeyError as error:
            sys.exit(f"{path} has no column {error}; it must be as `measure` writes it, with commas")
        except (ValueError, TypeError) as error:
            sys.exit(f"{path}:{rows.line_num}: {error}")
    return times


def write_times(path: Path, times: Times) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [(*key, *time) for key, time in times.items()]
        csv.writer(file).writerows([("model", "weights", "batch", "context", *Time._fields), *rows])


def peer_time(model: Model, batch: int, context: int) -> float:
    lines = (HERE / "peers" / "h100_steps.tsv").read_text().splitlines()
    rows = csv.DictReader((line for line in lines if not line.startswith("#")), delimiter="\t")
    times = {(row["model"], row["mix"], row["batch"], row["context"]): row["llama_cpp_us"] for row in rows}
    return float(times[model.name, model.peer_mix, str(batch), str(context)])


def time_step(model: Model, batch: int, context: int, options: argparse.Namespace) -> Time:
    step = ["--model", str(HERE / "models" / f"{model.name}.json"), "--step", "--mix", model.mix]
    step += ["--batch", str(batch), "--context", str(context), *(["--db", options.db] if options.db else [])]
    if options.tune:
        subprocess.run([options.tool, "tune", *step, "--budget", options.tune], check=True)
    with tempfile.NamedTemporaryFile("r", suffix=".csv") as file:
        subprocess.run([options.tool, "bench", *step, "--quick", "--csv", file.name], check=True)
        (row,) = csv.DictReader(Path(file.name).read_text().splitlines())
    return Time(row["device"], float(row["us"]), float(row["floor_us"] or 0))


def measure(options: argparse.Namespace) -> None:
    times = read_times(options.results) if options.results.exists() else {}
    models = [model for model in MODELS if not options.only or model.name in options.only]
    for model in (model for model in models if not options.weights or model.weights in options.weights):
        for batch, context in RUNS:
            times[model.name, model.weights, batch, context] = time_step(model, batch, context, options)
            write_times(options.results, times)


def table(times: Times) -> str:
    """µs, with llama.cpp's in brackets."""
    lines = ["| Model | Weights | Batch 1 | 1, at context 4144 | 8 | 32 | Floor at batch 1 |", "|---" * 7 + "|"]
    for model in MODELS:
        own = [times.get((model.name, model.weights, *run)) for run in RUNS]
        cells = [f"{t.us:.0f} ({peer_time(model, *run):.0f})" if t else "" for t, run in zip(own, RUNS, strict=True)]
        if any(own):
            floor = f"{own[0].floor_us:.0f}" if own[0] else ""
            lines.append(f"| {' | '.join([model.title, model.weights, *cells, floor])} |")
    return "\n".join(lines)


# A page's theme need not be the reader's, so the picture brings its own background.
STYLE = """<style>
svg{font:12px sans-serif;color:#57606a}text,rect{fill:currentColor}.page{color:#fff}.room{color:#eef1f4}
.title{color:#1f2328;font-weight:bold}.ours{color:#087f5b}.peer{color:#a23fb5}
@media(prefers-color-scheme:dark){svg{color:#a6b0bb}.page{color:#0d1117}.room{color:#21262d}
.title{color:#e6edf3}.ours{color:#44d7a8}.peer{color:#dc9bf0}}
</style>"""
WIDTH, MARGIN, HEAD, PITCH, LEFT, LENGTH, THICKNESS = 920, 16, 84, 44, 146, 670, 15


def label(x: float, y: float, text: str, look: str = "") -> str:
    return f'<text class="{look}" x="{x:.0f}" y="{y}">{escape(text)}</text>'


def bars(model: Model, time: Time, top: int) -> list[str]:
    """Each model has its own scale, on which the floor is the whole length."""
    parts = [label(MARGIN, top + 12, model.title, "title"), label(MARGIN, top + 28, model.weights)]
    parts.append(f'<rect class="room" x="{LEFT}" y="{top}" width="{LENGTH}" height="{2 * THICKNESS + 2}"/>')
    for look, us, y in ("ours", time.us, top), ("peer", peer_time(model, *RUNS[0]), top + THICKNESS + 2):
        length, rate = LENGTH * time.floor_us / us, f"{1e6 / us:,.0f}"
        parts.append(f'<rect class="{look}" x="{LEFT}" y="{y}" width="{length:.1f}" height="{THICKNESS}"/>')
        parts.append(label(LEFT + 6, y + 12, rate, "page"))
    return [*parts, label(LEFT + LENGTH + 8, top + 20, f"floor {1e6 / time.floor_us:,.0f}")]


def picture(times: Times) -> str:
    shown = [(model, time) for model in MODELS if (time := times.get((model.name, model.weights, *RUNS[0])))]
    devices = {time.device for _, time in shown}
    if len(devices) != 1 or not all(time.floor_us for _, time in shown):
        sys.exit("the picture needs times at batch 1 from one GPU, each with its floor")
    height, title = HEAD + PITCH * len(shown) + 4, f"Tokens a second at batch 1 on {devices.pop()}"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">',
        f"<title>{escape(title)}</title>",
        STYLE,
        '<rect class="page" width="100%" height="100%" rx="8"/>',
        label(MARGIN, 26, title, "title"),
        label(MARGIN, 44, "Longer is better. The floor is the rate at which the GPU can read the bytes of a step."),
    ]
    for x, look, name in (LEFT, "ours", "shapecut"), (LEFT + 110, "peer", "llama.cpp f5e6915c2, on an H100"):
        parts += [f'<rect class="{look}" x="{x}" y="60" width="22" height="10"/>', label(x + 28, 69, name, look)]
    for place, (model, time) in enumerate(shown):
        parts += bars(model, time, HEAD + place * PITCH)
    return "\n".join([*parts, "</svg>\n"])


def show(options: argparse.Namespace) -> None:
    times = read_times(options.results)
    known = {(model.name, model.weights, *run) for model in MODELS for run in RUNS}
    if others := times.keys() - known:
        sys.exit(f"{options.results} has a row for {min(others)}, which is none of the benchmarks")
    print(table(times))
    if options.svg:
        options.svg.write_text(picture(times), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for action in measure, show:
        command = commands.add_parser(action.__name__)
        command.set_defaults(action=action)
        command.add_argument("results", type=Path, help="a CSV file")
    own = commands.choices["measure"]
    own.add_argument("--only", nargs="+", choices=sorted({model.name for model in MODELS}), help="these models")
    own.add_argument("--weights", nargs="+", choices=sorted({model.weights for model in MODELS}), help="these formats")
    own.add_argument("--tune", metavar="SECONDS", help="first tune each step for this long")
    own.add_argument("--db", help="the database of tunings")
    own.add_argument("--tool", default=HERE.parent / "build" / "bin" / "shapecut")
    commands.choices["show"].add_argument("--svg", type=Path, help="draw the tokens a second at batch 1 here")
    options = parser.parse_args()
    try:
        options.action(options)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
