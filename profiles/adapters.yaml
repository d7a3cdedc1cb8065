# The base model and two LoRA adapters, each reported apart.
# Change the names to yours, or try it on: locust-llm simulate --lora-modules support sql
name: adapters
mix:
  - profile: {name: base, input_tokens: 500, output_tokens: 100}  # asks for the run's own model
    weight: 2
  - profile: {name: support, model: support, input_tokens: 800, output_tokens: 120}
  - profile: {name: sql, model: sql, input_tokens: 1500, output_tokens: 60}
