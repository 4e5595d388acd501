"""Recipes: flat YAML files of training settings and model fields. One may build on another with `extends`.

- `recipe_files` finds and reads the files, and `loading` checks their values and the flags to make a `Recipe`.
- `settings` has the classes that those values are checked against, and `options` parses one value.
- `applicability` refuses the options that a run would ignore, and `printing` writes a recipe out.
"""

from .loading import Recipe, load_recipe, recipe_config
from .options import model_fields, model_values
from .recipe_files import names

__all__ = ["Recipe", "load_recipe", "model_fields", "model_values", "names", "recipe_config"]
