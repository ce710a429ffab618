"""From vectors to likelihood ratios: PLDA, cohort normalisation, fusion and calibration."""
