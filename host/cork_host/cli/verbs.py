"""The verbs of `cork`. Each is a module of this package, imported on demand for a fast start."""

from importlib import import_module

import click

from cork_shared.util.terminal import VerboseGroup

VERB_GROUPS = {
    "Daily work": {
        "workbench": "Do the whole job in a browser: sort, train and judge lots.",
        "grade": "Grade photos, trays or scans.",
        "watch": "Grade trays as their photos arrive in a folder.",
        "lot": "Start or end a lot on the rig.",
        "trigger": "Have the rig grade its next pieces.",
        "check": "Match the rig's camera with the reference corks.",
        "status": "Show how the rig stands.",
        "pull": "Fetch new samples and the log from the rig.",
        "lots": "List the lots that were pulled or graded from photos.",
        "report": "Write a lot report.",
        "trace": "Find returned corks among the lots.",
        "remove": "Take a lot, a part, a tray or a piece out of the counts.",
        "regrade": "Grade a lot again with a newer model, as a new version.",
        "prune": "Show or free the disk space of the lots' photos.",
        "undo": "Undo or redo the last change to the lots or datasets.",
    },
    "Setting up": {
        "demo": "See the whole journey on synthetic cork and a simulated rig.",
        "template": "Write a tray's template, to print on A4 or to have it cut.",
        "shortcut": "Make a desktop icon for the workbench.",
        "product": "List, create, change or pick the rig's products.",
        "calibrate": "Set the rig's focus, exposure, flat field and scale.",
        "teach": "Have the rig store sorted pieces as samples.",
        "references": "List the reference corks, or add spares from a tray.",
        "train": "Learn a workshop's grades and write a model.",
        "evaluate": "Score a model on sorted pieces.",
        "inspect": "Show what a model holds.",
        "flash": "Put a model on the rig.",
        "rollback": "Go back to the rig's previous model.",
        "backup": "Save what is needed to rebuild the rig.",
        "restore": "Rebuild a rig from a backup.",
        "bundle": "Make a bundle that upgrades an offline rig.",
    },
    "Research": {
        "measure": "Print the features of each head.",
        "compare": "Show every method side by side.",
        "study": "Rerun the papers' feature studies on your cork.",
    },
}
VERBS = [verb for group in VERB_GROUPS.values() for verb in group]


class LazyVerbGroup(VerboseGroup):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return VERBS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in VERBS:
            return None
        command: click.Command = import_module(f"cork_host.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, VERBS))
        for title, verbs in VERB_GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(verb.ljust(width), text) for verb, text in verbs.items()])


@click.group(
    cls=LazyVerbGroup,
    # Placeholders, from whose names Click suggests the nearest for a mistyped verb.
    commands=[click.Command(name) for name in VERBS],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="corkgrade")
def cork() -> None:
    """Grade natural cork by your workshop's own grades, from photos, trays or a rig."""
