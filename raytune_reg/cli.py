"""The command line: each command parses its flags, calls the verb of the same name and prints the result."""

import io
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer import Argument, Option

import raytune_reg
from raytune_reg import imports
from raytune_reg.errors import SearchFailed, UserError, did_you_mean

app = typer.Typer(
    help="Fine-tune image and text models on few or mislabelled examples.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

# These commands accept a stray argument, so that `_call` can suggest --data for it.
_FLAGS_ONLY = {"allow_extra_args": True}

Space = Annotated[
    str | None,
    Option(metavar="FILE|NAME", help="A YAML search space, or a shipped one by name. [default: auto, or text]"),
]
Config = Annotated[str | None, Option(metavar="FILE", help="A YAML config, such as a run's best.yaml.")]
Data = Annotated[
    str | None,
    Option(metavar="SOURCE", help="Class folders, or a table of paths or texts and labels. [default: a demo]"),
]
Corrections = Annotated[
    list[str] | None, Option(metavar="FILE", help="An edited copy of label_issues.csv. Repeatable.")
]
Out = Annotated[str | None, Option(metavar="FOLDER", help="The run folder, or an s3:// or gs:// address.")]
Model = Annotated[
    str | None, Option(metavar="NAME|FOLDER", help="A timm model, or an earlier run. [default: the space's]")
]
ImageSize = Annotated[
    int | None,
    Option(metavar="PIXELS", help="The side of the model's input. [default: the plan's, or the model's own]"),
]
Epochs = Annotated[int | None, Option(metavar="N", help="The largest number of epochs for a trial.")]
Seed = Annotated[int | None, Option(metavar="N", help="Seeds the splits, the training and the search.")]
Trials = Annotated[int | None, Option(metavar="N", help="How many configs to try.")]
TimeBudget = Annotated[
    str | None, Option(metavar="TIME", help="A limit for the whole command, such as 90s, 10m or 2h.")
]
Workers = Annotated[int | None, Option(metavar="N", help="Data-parallel workers for each trial.")]
Address = Annotated[str | None, Option(metavar="HOST:PORT", help="A Ray cluster to run on, or 'auto'.")]
Resume = Annotated[bool, Option("--resume", help="Continue the run in --out.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any config key, such as train.lr=3e-4. Repeatable.")
]
Run = Annotated[str, Argument(help="A run folder, or its model folder.")]


@app.callback()
def _start(
    files: Annotated[
        list[str] | None,
        Option("--import", metavar="FILE.py", help="Run this first, to register a model or method of yours."),
    ] = None,
) -> None:
    _escape_unprintable_characters()
    with _errors_as_messages():
        for file in files or []:
            imports.import_file(file)


@app.command(context_settings=_FLAGS_ONLY)
def tune(
    context: typer.Context,
    space: Space = None,
    data: Data = None,
    corrections: Corrections = None,
    out: Out = None,
    model: Model = None,
    image_size: ImageSize = None,
    epochs: Epochs = None,
    seed: Seed = None,
    trials: Trials = None,
    time_budget: TimeBudget = None,
    workers_per_trial: Workers = None,
    address: Address = None,
    resume: Resume = False,
    assignments: Assignments = None,
) -> None:
    """Search settings, and export the best model."""
    _exit_if_interrupted(_call(raytune_reg.tune, context))


@app.command(context_settings=_FLAGS_ONLY)
def train(
    context: typer.Context,
    config: Config = None,
    data: Data = None,
    corrections: Corrections = None,
    out: Out = None,
    model: Model = None,
    image_size: ImageSize = None,
    epochs: Epochs = None,
    seed: Seed = None,
    time_budget: TimeBudget = None,
    workers_per_trial: Workers = None,
    address: Address = None,
    resume: Resume = False,
    assignments: Assignments = None,
) -> None:
    """Train one config, and export its best epoch."""
    _exit_if_interrupted(_call(raytune_reg.train, context))


@app.command(context_settings=_FLAGS_ONLY)
def audit(
    context: typer.Context,
    data: Data = None,
    corrections: Corrections = None,
    out: Annotated[
        str | None, Option(metavar="FOLDER", help="A new folder, or an s3:// or gs:// address. [default: in audits/]")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME|FOLDER", help="The backbone. [default: the strongest that fits the time]")
    ] = None,
    image_size: Annotated[
        int | None, Option(metavar="PIXELS", help="The side of its input. [default: the largest that fits, up to 224]")
    ] = None,
    time_budget: Annotated[
        str | None, Option(metavar="TIME", help="The time that the backbone is chosen for, such as 90s. [default: 10m]")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """List the labels to re-check, and train nothing."""
    _call(raytune_reg.audit, context)


@app.command(context_settings=_FLAGS_ONLY)
def compare(
    context: typer.Context,
    spaces: Annotated[
        list[str] | None, Option("--space", metavar="FILE|NAME", help="Repeatable. The first is the reference.")
    ] = None,
    experiment: Annotated[
        str | None, Option(metavar="FILE|NAME", help="Spaces, noise and seeds in one file, such as regsl_table5.")
    ] = None,
    noise: Annotated[
        list[str] | None, Option(metavar="RATE", help="Noise to inject, such as 0.4 or correlated:0.25. Repeatable.")
    ] = None,
    seeds: Annotated[int | None, Option(metavar="N", help="How many seeds to run each with. [default: 3]")] = None,
    data: Data = None,
    corrections: Corrections = None,
    out: Out = None,
    model: Model = None,
    image_size: ImageSize = None,
    epochs: Epochs = None,
    seed: Seed = None,
    trials: Trials = None,
    time_budget: TimeBudget = None,
    workers_per_trial: Workers = None,
    address: Address = None,
    resume: Resume = False,
    assignments: Assignments = None,
) -> None:
    """Compare spaces on the same splits, noise and trial budget."""
    _exit_if_interrupted(_call(raytune_reg.compare, context))


@app.command(context_settings=_FLAGS_ONLY)
def fewshot(
    context: typer.Context,
    spaces: Annotated[
        list[str] | None,
        Option("--space", metavar="FILE|NAME", help="Repeatable. The first is the reference. [default: linear_probe]"),
    ] = None,
    protocol: Annotated[
        str | None, Option(metavar="FILE|NAME", help="Spaces and episodes in one file, such as sefar_table2.")
    ] = None,
    ways: Annotated[int | None, Option(metavar="N", help="Classes in an episode. [default: 5]")] = None,
    shots: Annotated[
        list[int] | None, Option(metavar="N", help="Training images of each class. Repeatable. [default: 5]")
    ] = None,
    queries: Annotated[int | None, Option(metavar="N", help="Test images of each class. [default: 15]")] = None,
    episodes: Annotated[int | None, Option(metavar="N", help="How many test episodes to run. [default: 600]")] = None,
    trials: Annotated[
        int | None, Option(metavar="N", help="Search that many configs, on other classes. [default: no search]")
    ] = None,
    search_episodes: Annotated[
        int | None, Option(metavar="N", help="Episodes for each trial, up to --episodes. [default: 100]")
    ] = None,
    data: Data = None,
    corrections: Corrections = None,
    out: Out = None,
    model: Model = None,
    image_size: ImageSize = None,
    epochs: Epochs = None,
    seed: Seed = None,
    time_budget: TimeBudget = None,
    workers_per_trial: Annotated[int | None, Option(metavar="1", help="An episode has one worker.")] = None,
    address: Address = None,
    resume: Resume = False,
    assignments: Assignments = None,
) -> None:
    """Score spaces on the same few-shot episodes."""
    _exit_if_interrupted(_call(raytune_reg.fewshot, context))


@app.command()
def diagnose(
    context: typer.Context,
    runs: Annotated[list[str], Argument(help="Run folders, to show side by side.")],
    data: Annotated[str | None, Option(metavar="SOURCE", help="The runs' data, if it has moved.")] = None,
    out: Annotated[
        str | None, Option(metavar="FOLDER", help="Where to write. [default: diagnostics/ in the first run]")
    ] = None,
    images: Annotated[int, Option(metavar="N", help="Images to measure on. t-SNE takes five times as many.")] = 200,
    directions: Annotated[int, Option(metavar="N", help="Random directions in which to measure the loss.")] = 3,
    assignments: Assignments = None,
) -> None:
    """Plot the papers' norms, bounds and flatness."""
    _call(raytune_reg.diagnose, context)


@app.command()
def predict(
    context: typer.Context,
    run: Run,
    images: Annotated[
        list[str], Argument(help="Image files, or folders or tables of them. Or texts, or their tables.")
    ],
    out: Annotated[str | None, Option(metavar="FILE", help="Write the CSV here, not to standard output.")] = None,
    top_k: Annotated[int, Option(metavar="K", help="How many labels to give for each image.")] = 1,
    assignments: Assignments = None,
) -> None:
    """Label new images or texts: path,label,confidence,error."""
    table = _call(raytune_reg.predict, context)
    if out:
        print(f"Wrote {len(table):,} rows to {out}.")
    else:
        from raytune_reg.runs.tables import to_csv

        sys.stdout.buffer.write(to_csv(table))
    if unreadable := table["error"].count():
        print(f"Could not read {unreadable:,} of them: see the error column.", file=sys.stderr)


@app.command()
def evaluate(
    context: typer.Context,
    run: Run,
    data: Annotated[str, Option(metavar="SOURCE", help="Class folders, or a table of paths or texts and labels.")],
    split: Annotated[str | None, Option(metavar="NAME", help="train, val or test. [default: test, if any]")] = None,
    assignments: Assignments = None,
) -> None:
    """Score a run's model on labelled images or texts."""
    print(_call(raytune_reg.evaluate, context))


@app.command(context_settings=_FLAGS_ONLY)
def inspect(
    context: typer.Context,
    data: Data = None,
    corrections: Corrections = None,
    space: Annotated[str | None, Option(metavar="FILE|NAME", help="Take the data's settings from this.")] = None,
    seed: Seed = None,
    assignments: Assignments = None,
) -> None:
    """Check the data, and train nothing."""
    print(_call(raytune_reg.inspect, context))


@app.command()
def export(
    context: typer.Context, run: Run, onnx: Annotated[str, Option(metavar="FILE", help="The file to write.")]
) -> None:
    """Write a run's model as ONNX."""
    difference = _call(raytune_reg.export, context)
    print(f"Wrote {onnx}. In onnxruntime, its probabilities are within {difference:.0e} of torch's.")


@app.command()
def spaces(name: Annotated[str | None, Argument(help="Print this one, to save and edit.")] = None) -> None:
    """List the shipped search spaces."""
    texts = raytune_reg.spaces()
    if name is None:
        for each, text in texts.items():
            print(f"{each:16} {text.splitlines()[0].removeprefix('# ')}")
        return
    with _errors_as_messages():
        if name not in texts:
            raise UserError(f"{name}: not a shipped space ({', '.join(texts)}).{did_you_mean(name, texts)}")
    sys.stdout.buffer.write(texts[name].encode())


@app.command()
def download(context: typer.Context, space: Space = None, model: Model = None, assignments: Assignments = None) -> None:
    """Fetch a space's pretrained weights, for use with no network."""
    for name in _call(raytune_reg.download, context):
        print(f"{name} is ready.")


def _call(verb: Callable[..., Any], context: typer.Context) -> Any:
    """Call a verb with the command's arguments, and show a mistake as a message."""
    arguments = dict(context.params)
    with _errors_as_messages():
        if context.args:
            value = shlex.quote(context.args[0])
            raise UserError(f"{value}: {context.info_name} takes only flags. If this is your data, use --data {value}")
        if assignments := arguments.pop("assignments", None):
            from raytune_reg.config.files import parse_assignments

            arguments["overrides"] = parse_assignments(assignments)
        return verb(**arguments)


@contextmanager
def _errors_as_messages() -> Iterator[None]:
    try:
        yield
    except (UserError, SearchFailed, OSError) as error:
        _print_error(str(error))
        mistake = isinstance(error, UserError | PermissionError | NotADirectoryError)
        raise typer.Exit(2 if mistake else 1) from None
    except UnicodeEncodeError as error:
        if sys.getfilesystemencoding() == "utf-8":
            raise
        _print_error(f"{error.object[:200]}: cannot be encoded as {error.encoding}.")
        raise typer.Exit(2) from None


def _print_error(message: str) -> None:
    """Print a message, with advice if the locale may be what garbled a name in it."""
    print(f"Error: {message}", file=sys.stderr)
    encoding = sys.getfilesystemencoding()
    if encoding != "utf-8" and (not message.isascii() or "UTF-8" in message):
        print(f"This locale reads file names as {encoding}. If they are UTF-8, set PYTHONUTF8=1.", file=sys.stderr)


def _escape_unprintable_characters() -> None:
    """Print an escape sequence for a character that the locale lacks, as Python already does on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.encoding.lower().startswith("utf"):
        sys.stdout.reconfigure(errors="backslashreplace")


def _exit_if_interrupted(result: Any) -> None:
    if result.halted == "interrupted":
        raise typer.Exit(130)
