"""Pieces of mechanisms that are gone, which cannot work alone. They import, and a call says what to use instead."""

from typing import NoReturn

from unprior.userio.errors import UserError


def _retired(name: str, successor: str) -> type:
    def refuse(*arguments: object, **options: object) -> NoReturn:
        raise UserError(f"{name} was part of a mechanism that unprior no longer has. Use {successor}.")

    return type(name, (), {"__new__": refuse, "__doc__": f"Retired. Use {successor}."})


Shard = _retired("Shard", "unprior.augment.memoised.memoised_map, which keeps any results in shards")
join_shards = _retired("join_shards", "unprior.augment.features.joining.join")
Replayed = _retired("Replayed", 'the setting compile = "graphs" of [train]')
verdict = _retired("verdict", 'unprior.audit(...)["verdict"], or unprior.auditing.verdict.model_verdict')
Rule = _retired("Rule", "unprior.auditing.shortcuts.strongest_rules, which gives each rule as a dictionary")
