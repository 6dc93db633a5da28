# How a simulated Pod ends. KWOK's own stage starts it.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: containers-exit
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - key: '.status.phase == "Running" and .metadata.deletionTimestamp == null and .metadata.annotations["sandbox.kueue.x-k8s.io/duration"] != null | tostring'
      operator: In
      values: ["true"]
  delay:
    durationFrom:
      expressionFrom: '.metadata.annotations["sandbox.kueue.x-k8s.io/duration"]'
  next:
    statusTemplate: |
      {{ $script := .metadata.annotations }}
      {{ $exit := or (index $script "sandbox.kueue.x-k8s.io/exit-code") "0" }}
      phase: {{ if ne $exit "0" }}Failed{{ else }}Succeeded{{ end }}
      containerStatuses:
      {{ range .status.containerStatuses }}
      - name: {{ Quote .name }}
        image: {{ Quote .image }}
        ready: false
        restartCount: 0
        state:
          terminated:
            exitCode: {{ $exit }}
            reason: {{ if ne $exit "0" }}Error{{ else }}Completed{{ end }}
            message: {{ Quote (or (index $script "sandbox.kueue.x-k8s.io/termination-message") "") }}
            startedAt: {{ Quote $.status.startTime }}
            finishedAt: {{ Quote Now }}
      {{ end }}
      # Native sidecars are init containers, and stop with the Pod.
      initContainerStatuses:
      {{ range .status.initContainerStatuses }}
      - name: {{ Quote .name }}
        image: {{ Quote .image }}
        ready: false
        restartCount: 0
        state:
          terminated: {exitCode: 0, reason: Completed, startedAt: {{ Quote $.status.startTime }}, finishedAt: {{ Quote Now }}}
      {{ end }}
---
# A deleted Pod keeps its resources for two seconds, and then its containers die of SIGTERM.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: containers-terminated
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - key: '.metadata.deletionTimestamp != null and (.status.phase == "Pending" or .status.phase == "Running") | tostring'
      operator: In
      values: ["true"]
  delay:
    durationMilliseconds: 2000
  next:
    statusTemplate: |
      phase: Failed
      containerStatuses:
      {{ range .spec.containers }}
      - name: {{ Quote .name }}
        image: {{ Quote .image }}
        ready: false
        restartCount: 0
        state:
          terminated:
            exitCode: 143
            reason: Error
            startedAt: {{ Quote (or $.status.startTime Now) }}
            finishedAt: {{ Quote Now }}
      {{ end }}
---
# The delay lets controllers see the last status, as they do with a real kubelet.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: pod-gone
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - key: '.metadata.deletionTimestamp != null and (.status.phase == "Succeeded" or .status.phase == "Failed") | tostring'
      operator: In
      values: ["true"]
  delay:
    durationMilliseconds: 300
  next:
    delete: true
