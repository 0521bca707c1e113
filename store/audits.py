from importlib import import_module

read_audits = import_module("unprior.auditing.saved").read_audits
