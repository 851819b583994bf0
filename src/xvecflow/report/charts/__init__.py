"""The page's figures. Users' names go into a chart's key, which is HTML, never into its image."""
