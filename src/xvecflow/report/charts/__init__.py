"""The report's charts. Users' names go into a chart's HTML legend, never into its image."""
