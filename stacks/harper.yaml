# Harper 4 beside a workspace. Starting it accepts Harper's evaluation terms (TC_AGREEMENT).
template: harper.yaml.j2
vars:
  harper_image: harperdb/harperdb:4.7.19
  harper_package: harperdb@4.7.19
  harper_command: harperdb
  harper_root: /home/harperdb/hdb
  harper_hostname_variable: REPLICATION_HOSTNAME
  harper_terms: >-
    Harper 4 is not open source. It comes under Harper's evaluation terms, which forbid
    redistributing it and publishing benchmarks of it. Running this stack accepts them.
  harper_cpus: 2
  harper_memory: 1g
  workspace_cpus: 2
  workspace_memory: 4g
ready_timeout: 5m
stagger: true
# Spares every later worker Harper's first-run install.
prepare: {service: harper, command: node, input: harper/pack-home.js}
load: harper-reload
preflight: harper-preflight
versions:
  harper: harper-version
save:
  # Harper links its own installation into every component.
  ignore: [node_modules/harperdb]
