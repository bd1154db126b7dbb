"""The `search` design: Optuna's TPE proposes recipes, and ASHA stops the poor ones early."""
