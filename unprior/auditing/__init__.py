"""`audit`: asking a run, any other model, or a file of answers what `unprior.eval.audit` needs."""
