# How a simulated Pod ends, or fails to start. KWOK's own stage starts it. Of two stages that match, one with a weight wins.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: containers-wait
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  weight: 1
  selector:
    matchExpressions:
    - key: '.status.phase == "Pending" and .metadata.annotations["sandbox.kueue.x-k8s.io/waiting"] != null and (STOPPING | not) | tostring'
      operator: In
      values: ["true"]
  next:
    # The stage goes on matching, so its output must not change.
    statusTemplate: |
      {{ $start := or .status.startTime Now }}
      startTime: {{ Quote $start }}
      conditions:
      - {type: Initialized, status: "True", lastTransitionTime: {{ Quote $start }}}
      containerStatuses:
      {{ range .spec.containers }}
      - name: {{ Quote .name }}
        image: {{ Quote .image }}
        imageID: ""
        ready: false
        restartCount: 0
        state:
          waiting: {reason: {{ Quote (index $.metadata.annotations "sandbox.kueue.x-k8s.io/waiting") }}}
      {{ end }}
---
# A sidecar outlives the steps, unless it is the one that collects their results.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: containers-exit
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - key: '.status.phase == "Running" and .metadata.annotations["sandbox.kueue.x-k8s.io/duration"] != null and all(.status.containerStatuses[]; .state.terminated == null) | tostring'
      operator: In
      values: ["true"]
  delay:
    durationFrom:
      expressionFrom: '.metadata.annotations["sandbox.kueue.x-k8s.io/duration"]'
  next:
    statusTemplate: |
      {{ $script := .metadata.annotations }}
      {{ $killed := eq (or (index $script "sandbox.kueue.x-k8s.io/oom-killed") "") "true" }}
      {{ $exit := ternary "137" (or (index $script "sandbox.kueue.x-k8s.io/exit-code") "0") $killed }}
      {{ $goesOn := false }}
      containerStatuses:
      {{ range $index, $status := .status.containerStatuses }}
      {{ $isSidecar := and (hasKey (or $.metadata.labels dict) "tekton.dev/taskRun") (hasPrefix "sidecar-" .name) (ne .name "sidecar-tekton-log-results") }}
      {{ if or $isSidecar (and $killed (gt $index 0)) }}
      {{ $goesOn = true }}
      - {{ toJson $status }}
      {{ else }}
      - name: {{ Quote .name }}
        image: {{ Quote .image }}
        ready: false
        restartCount: 0
        state:
          terminated:
            exitCode: {{ $exit }}
            reason: {{ if $killed }}OOMKilled{{ else if ne $exit "0" }}Error{{ else }}Completed{{ end }}
            message: {{ Quote (or (index $script "sandbox.kueue.x-k8s.io/termination-message") "") }}
            startedAt: {{ Quote $.status.startTime }}
            finishedAt: {{ Quote Now }}
      {{ end }}
      {{ end }}
      {{ if not $goesOn }}
      phase: {{ if ne $exit "0" }}Failed{{ else }}Succeeded{{ end }}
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
      {{ end }}
---
# Tekton stops sidecars by changing their image. The Pod ends if nothing else runs.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: sidecars-exit
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - key: '[.spec.containers[] | select(.image == "NOP_IMAGE" and (.name | startswith("sidecar-"))).name] as $replaced | .status.phase == "Running" and $replaced != [] and [.status.containerStatuses[] | select(.state.terminated == null).name] - $replaced == [] | tostring'
      operator: In
      values: ["true"]
  delay:
    durationMilliseconds: 200
    durationFrom:
      expressionFrom: '.metadata.annotations["sandbox.kueue.x-k8s.io/stop-duration"]'
  next:
    statusTemplate: |
      {{ $phase := "Succeeded" }}
      containerStatuses:
      {{ range .status.containerStatuses }}
      {{ if .state.terminated }}
      {{ if ne (toString .state.terminated.exitCode) "0" }}{{ $phase = "Failed" }}{{ end }}
      - {{ toJson . }}
      {{ else }}
      - name: {{ Quote .name }}
        image: NOP_IMAGE
        ready: false
        restartCount: 1
        state:
          terminated: {exitCode: 0, reason: Completed, startedAt: {{ Quote Now }}, finishedAt: {{ Quote Now }}}
      {{ end }}
      {{ end }}
      phase: {{ $phase }}
---
# A Pod that is deleted, or whose deadline is lowered, keeps its resources for a while. Then its containers die of SIGTERM.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: containers-terminated
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  weight: 1
  selector:
    matchExpressions:
    - key: '(.status.phase == "Pending" or .status.phase == "Running") and STOPPING | tostring'
      operator: In
      values: ["true"]
  delay:
    durationMilliseconds: 2000
    durationFrom:
      expressionFrom: '.metadata.annotations["sandbox.kueue.x-k8s.io/stop-duration"]'
  next:
    statusTemplate: |
      {{ $ended := dict }}
      {{ range .status.containerStatuses }}{{ if .state.terminated }}{{ $_ := set $ended .name . }}{{ end }}{{ end }}
      phase: Failed
      {{ if not .metadata.deletionTimestamp }}
      reason: DeadlineExceeded
      {{ end }}
      containerStatuses:
      {{ range .spec.containers }}
      {{ if hasKey $ended .name }}
      - {{ toJson (get $ended .name) }}
      {{ else }}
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
      {{ end }}
---
# The delay lets controllers see the last status, as they do with a real kubelet. The delete itself sets the grace period
# to 0, which must not match again: KWOK deletes by name, and would hit the next Pod of that name.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: pod-gone
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - key: '.metadata.deletionTimestamp != null and .metadata.deletionGracePeriodSeconds != 0 and (.status.phase == "Succeeded" or .status.phase == "Failed") | tostring'
      operator: In
      values: ["true"]
  delay:
    durationMilliseconds: 300
  next:
    delete: true
