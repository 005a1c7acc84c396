"""Decides which trial runs next and when it stops. No other package imports Optuna."""
