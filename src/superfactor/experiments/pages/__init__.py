"""Report pages: each workflow's result as tables, plots and text."""
