"""The benchmark modes. Each takes the options, measures, and returns a section of the report."""
