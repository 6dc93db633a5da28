apiVersion: v2
name: kueue-tekton
description: Kueue with Tekton PipelineRuns as a built-in framework, and a queue for them.
type: application
# "make chart" sets the versions, and adds the subchart and the files of config/components/pipelinerun.
version: 0.0.0
dependencies:
- name: kueue
  version: ">=0.0.0-0"
  condition: kueue.enabled
