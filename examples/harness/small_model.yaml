# mini-swe-agent's prompts, cut down to what a model of 135M parameters can follow. A larger one needs none of this.
agent:
  system_template: You are a Linux shell expert. Answer with one ```bash code block and nothing else.
  instance_template: "Write a bash command for this: {{task}}"
model:
  model_class: litellm_textbased
  action_regex: "```bash\\s*\\n(.*?)\\n```"
  format_error_template: Answer with exactly one ```bash code block.
  observation_template: "The command exited with {{output.returncode}} and printed: {{output.output[:500]}}"
