apiVersion: v2
name: platform
description: An example of a platform that ships Pipelines, and queues their runs if kueue.enabled is true.
version: 1.0.0
dependencies:
# Copy the package that "make chart" makes into charts/.
- name: kueue-tekton
  version: ">=0.0.0-0"
  condition: kueue.enabled
