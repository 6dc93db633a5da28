# Has the API server verify the visibility server, through which the logs of runs pass. The server presents the
# webhooks' certificate under their Service's name, and the manager keeps the CA in the APIService.
# Leave this out if internalCertManagement is off.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
- target: {kind: APIService, name: v1beta2.visibility.kueue.x-k8s.io}
  patch: |
    - {op: remove, path: /spec/insecureSkipTLSVerify}
    - {op: replace, path: /spec/service/name, value: kueue-webhook-service}
    - {op: add, path: /spec/service/port, value: 8082}
- target: {kind: Service, name: kueue-webhook-service}
  patch: |
    - {op: add, path: /spec/ports/0/name, value: webhook}
    - {op: add, path: /spec/ports/-, value: {name: visibility, port: 8082, protocol: TCP, targetPort: 8082}}
