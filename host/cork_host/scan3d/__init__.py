"""3D laser scans with one head per file: reading, leveling, features and rendering."""

from pathlib import Path

from cork_host.scan3d.features import draw_relief, measure_relief
from cork_host.scan3d.relief import Relief, read_relief
from cork_shared.core.inputs import FeatureConfig
from cork_shared.types import Head

__all__ = ["Relief", "draw_relief", "measure_relief", "measure_scan", "read_relief"]


def measure_scan(path: Path | str, recipe: FeatureConfig) -> Head:
    """Return the features of the head in the scan file `path`.

    The head's circle refers to the 0.1 mm grid around it. Raises `InputRejectedError` if the file
    is unreadable or does not show exactly one whole head.
    """
    return measure_relief(read_relief(path, recipe), recipe)
