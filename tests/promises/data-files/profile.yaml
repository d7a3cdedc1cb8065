name: stored
dataset: {path: questions.parquet, column: [context, instruction], ignore: system, rows: 3}
arrivals: {process: trace, path: requests.csv.gz, columns: {time_ms: at}}
