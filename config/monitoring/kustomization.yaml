# Needs the Prometheus Operator, and a Grafana that loads labelled ConfigMaps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kueue-system
resources:
- alerts.yaml
configMapGenerator:
- name: kueue-pipelineruns-dashboard
  files: [pipelineruns.json]
  options:
    disableNameSuffixHash: true
    labels: {grafana_dashboard: "1"}
