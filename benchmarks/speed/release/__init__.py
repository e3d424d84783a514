"""The present code beside an earlier release, through the real commands alone."""
