"""A process that compiles one stage of grading, by running it on the test card."""

import gc
import sys

from cork_shared import vision
from cork_shared.core.inputs import FeatureConfig
from cork_shared.testcard import DRAWN_CIRCLE, draw_test_card


def compile_stage(stage: str) -> None:
    card = draw_test_card()
    if stage == "features":
        vision.measure_head(card, DRAWN_CIRCLE, FeatureConfig("robust"))
    else:
        vision.likeness(card, DRAWN_CIRCLE, card, DRAWN_CIRCLE)
        vision.unfit_reason(card, DRAWN_CIRCLE, vision.conditions(card, DRAWN_CIRCLE))


if __name__ == "__main__":
    # The compiler makes millions of objects, and this process is too short to need collecting.
    gc.disable()
    compile_stage(sys.argv[1])
