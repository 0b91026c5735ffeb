"""Head detection: a Hough transform proposes circles, and robust fits to the rim refine them."""
