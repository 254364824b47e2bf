"""The command line: one module per command. Commands defer slow imports, so that `--help` is fast."""

import atexit
import gc
import sys
import warnings

import typer

from blendr.cli import (
    audit,
    blend,
    check,
    compare,
    demo,
    diversity,
    export,
    grow,
    history,
    importing,
    init,
    listing,
    predict,
    prune,
    record,
    remove,
    report,
    run,
    show,
    submit,
    tag,
)
from blendr.cli.terminal import print_stderr
from blendr.errors import BlendrError

GC_ALLOCATION_THRESHOLD = 100_000  # Python's default is 700

app = typer.Typer(
    help="Blend out-of-fold predictions into a better submission.",
    epilog="Example: blendr init data --metric auc && blendr run && blendr blend && blendr submit",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("demo")(demo.run_demo)
app.command("init")(init.init_workspace)
app.command("run")(run.run_scripts)
app.command("import")(importing.import_files)
app.command("grow")(grow.grow_blend)
app.command("list")(listing.list_members)
app.command("show")(show.show_member)
app.command("tag")(tag.tag_members)
app.command("remove")(remove.remove_members)
app.command("prune")(prune.prune_members)
app.command("audit")(audit.audit_members)
app.command("blend")(blend.blend_members)
app.command("compare")(compare.compare_members)
app.command("diversity")(diversity.show_diversity)
app.command("report")(report.write_report)
app.command("submit")(submit.write_submission)
app.command("predict")(predict.predict_rows)
app.command("export")(export.export_predictor)
app.command("check")(check.check_submission)
app.command("history")(history.show_history)
app.command("record", context_settings={"ignore_unknown_options": True})(record.record_score)  # a score may be negative


def main() -> None:
    """Run the command in `sys.argv`. A BlendrError or MemoryError prints one message and exits with status 2."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"  # without the source line
    # The libraries create about a million long-lived objects. Scanning those slows both their import and the exit.
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    atexit.register(gc.freeze)
    try:
        app(init.expand_train_option(sys.argv[1:]), prog_name="blendr")
    except BlendrError as error:
        print_stderr(f"Error: {error}", style="red")
        sys.exit(2)
    except MemoryError as error:
        print_stderr(f"Error: Out of memory. {error}".strip(), style="red")
        sys.exit(2)
