"""`report`: one HTML file that shows datasets and runs, from what is stored. It needs no torch and no network."""
