"""Training, evaluation and explanation of models. Fits use floats; the results are integers."""
