"""From an imported graph to a program: preparation, calibration, tuning, building and refitting."""
