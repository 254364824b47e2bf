"""Cross-validated scores, confidence intervals, growth curves and diversity."""
