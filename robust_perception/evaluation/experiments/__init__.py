"""The experiments of the two papers, run with the product's own code.

Each experiment module has `DEFAULT_TRIAL_COUNT` and `run_experiment(output_directory, trial_count, seed)`.
"""
