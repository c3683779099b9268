"""Running agents on the tasks, and scoring them. Each module imports only from those listed before it.

tasks, suites, config, storage, running, measures, results, rsa, analysis, figures, report, experiment,
studies, benchmarks, commands, cli
"""
