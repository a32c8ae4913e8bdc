# No logger. metrics.json and report.html are still written.
{}
