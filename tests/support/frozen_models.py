"""The models that each release wrote. They never change; a new format adds a directory."""

from pathlib import Path

FOLDER = Path(__file__).with_name("frozen")
FROZEN_MODELS = sorted(FOLDER.glob("*/*.cork"))
