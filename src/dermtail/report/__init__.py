"""The report: figures and one offline HTML page. Nothing here imports torch."""
