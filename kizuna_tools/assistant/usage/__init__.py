"""What the models have been used for: the ledger, each person's budget, and the admin page."""
