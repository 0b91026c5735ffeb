"""Writes the pieces and the model of the bench's tests. It needs the host's libraries."""

import sys
from pathlib import Path

import numpy as np

from cork_host.cli.verbs import cork
from cork_host.synthetic import Camera, make_piece, write_dataset

directory = Path(sys.argv[1])
camera = Camera(backdrop=(22, 22, 22), light=0)
pieces = [make_piece(seed % 3, 100 + seed, grades=3, camera=camera) for seed in range(16)]
np.save(directory / "pieces.npy", np.array(pieces))
photos = write_dataset(directory / "photos", 6, seed=1, grades=3, camera=camera)
cork.main(["train", str(photos), "-o", str(directory / "model.cork"), "--no-report"])
