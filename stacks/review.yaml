# A workspace alone, in which the agent of `labctl review --agent` reads attempts.
template: review.yaml.j2
vars:
  workspace_cpus: 1
  workspace_memory: 2g
save:
  # The lab has the material already.
  ignore: [material]
