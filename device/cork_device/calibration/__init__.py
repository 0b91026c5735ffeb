"""Camera calibration: the procedure, its file, the corrections, and drift monitoring."""
