"""What the scores show: tables of results, comparisons of systems, and their errors."""
