"""`cork bundle`: make the file that upgrades an offline rig."""

import io
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from cork_host.cli.output import print_line, print_status
from cork_host.cli.targets import check_output_path
from cork_host.sync import bundle
from cork_shared.util.files import write_atomically


@click.command("bundle")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default=f"{bundle.DIRECTORY_NAME}.tar",
    show_default=True,
    help="The bundle to write.",
)
@click.option(
    "--system",
    type=click.Choice(list(bundle.SYSTEMS), case_sensitive=False),
    help="The rig's Pi OS, which halves the bundle.  [default: both]",
)
@click.option("--machine", default="aarch64", hidden=True)
def command(output: Path, system: str | None, machine: str) -> None:
    """Make a bundle that upgrades an offline rig to this version. The laptop must be online."""
    check_output_path(output, "a bundle", ".tar")
    content = io.BytesIO()
    with TemporaryDirectory() as temp_directory:
        wheel_directory = Path(temp_directory)
        for name in [system] if system else bundle.SYSTEMS:
            print_status(f"Downloading the libraries for {name.title()}.")
            bundle.download_libraries(bundle.SYSTEMS[name], machine, wheel_directory)
        bundle.write_corkgrade_wheel(wheel_directory)
        bundle.pack_bundle(wheel_directory, content)
    write_atomically(output, content.getvalue())
    print_line(f"Wrote {output}. Copy it to a USB stick, plug that into the rig, and run there:")
    print_line(f"  sudo tar -xf /media/corkgrade/{output.name} -C /tmp")
    print_line(f"  sudo bash /tmp/{bundle.DIRECTORY_NAME}/tools/install-pi.sh")
