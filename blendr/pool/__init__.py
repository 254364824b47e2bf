"""What a blender learns from: members, target, metric and folds, as zero-copy views."""
