"""A demo's comparison over several seeds: the tables in docs/results.md.

python benchmarks/demo.py vqa WORK [--seeds 3]
"""

import argparse
from pathlib import Path

from comparison import compare

from unprior.demo.run import DEMOS
from unprior.flows.augment import augment
from unprior.flows.recipe import load_recipe
from unprior.store.store import Store

ROWS = {
    "vqa": {
        f"{model}, {method}": {"model": model, "method": method}
        for model in ("updn", "san")
        for method in ("plain", "ddg")
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=ROWS)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    demo, store = DEMOS[arguments.task], Store(arguments.work / "artifacts")
    recipe = load_recipe(demo.recipe, data=arguments.work / "data")
    demo.write_data(recipe.data)
    augment(recipe, store)
    compare(store, recipe.name, ROWS[arguments.task], arguments.seeds, arguments.work / "runs")


if __name__ == "__main__":
    main()
