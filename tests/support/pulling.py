"""Teaching a rig in this process, and pulling from it over a simulated line."""

from pathlib import Path

from cork_host.sync.exports import open_export
from cork_host.sync.pull import pull
from cork_shared.photos.discovery import find_pieces
from cork_shared.protocol.requests import Teach
from tests.support.rigs import build_edit, connect_client, feed_pieces, make_line


def pull_from_rig(rig, folder, fault=None, **options):
    return pull(connect_client(make_line(rig, fault)).log, folder, **options)


def pull_export(path, folder):
    with open_export(path) as export:
        return pull(export, folder)


def teach_samples(rig, grade, count):
    """`grade` may be a request, such as `Collect`."""
    rig.execute(Teach(grade) if isinstance(grade, str) else grade)
    feed_pieces(rig, count)
    rig.execute(Teach(None))
    return [piece.id for piece in reversed(rig.get_snapshot().recent[:count])]


def map_sample_directories(dataset):
    """The folder that each sample lies in."""
    pieces = find_pieces([dataset])
    return {each.name: Path(each.files[0]).parent.name for each in pieces if len(each.files) == 2}


def edit_product(rig, name=None, grades=None, diameter_um=None):
    """Edit the rig's picked product. `grades` maps each new name to those that it takes over."""
    rig.execute(build_edit(rig, name, grades, diameter_um))
