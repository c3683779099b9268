"""The outputs of a comparison: CSV tables, figures, the HTML report and the terminal table."""
