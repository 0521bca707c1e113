"""`tally`: a VQA model that counts. SCN's score for each region stands beside attention."""
