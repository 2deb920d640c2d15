# A Databricks bundle with one job. Copy this file to the repository's root, then:
#   databricks bundle deploy && databricks bundle run fit
bundle:
  name: shardfit

variables:
  table:
    description: The catalog table to fit
    default: main.default.flights
  folder:
    description: A volume for the model and for scratch files
    default: /Volumes/main/default/shardfit

artifacts:
  shardfit:
    type: whl
    build: python -m build --wheel
    path: .

resources:
  jobs:
    fit:
      name: shardfit-fit
      tasks:
        - task_key: fit
          # On classic compute, replace this key with `new_cluster` and
          # `libraries: [{whl: dist/*.whl}]`.
          environment_key: default
          python_wheel_task:
            package_name: shardfit
            entry_point: shardfit-job
            parameters:
              - fit
              - ${var.table}
              - --formula=late ~ carrier + origin + hour + log(distance)
              - --family=binomial
              - --scratch=${var.folder}/scratch
              - --out=${var.folder}/late
              - --overwrite
      environments:
        - environment_key: default
          spec:
            environment_version: "4"
            dependencies:
              - dist/*.whl

targets:
  dev:
    default: true
    mode: development
