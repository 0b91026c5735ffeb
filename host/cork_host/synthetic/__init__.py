"""Synthetic cork for the demo and the tests. The same arguments always give the same pixels."""

from cork_host.synthetic.datasets import grade_names, write_dataset, write_scan_dataset
from cork_host.synthetic.photos import Camera, make_piece

__all__ = ["Camera", "grade_names", "make_piece", "write_dataset", "write_scan_dataset"]
