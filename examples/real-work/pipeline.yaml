# The pipeline of "make demo NODE=real". Its scripts need only busybox. The param "fault" makes a run fail as real ones do.
apiVersion: tekton.dev/v1
kind: Pipeline
metadata:
  name: real-work
spec:
  params:
  - name: fault
    default: none
  workspaces:
  - name: source
  tasks:
  - name: generate
    workspaces: [{name: source}]
    taskSpec:
      workspaces: [{name: source}]
      results: [{name: checksum}]
      steps:
      - name: write
        image: localhost/busybox:1
        computeResources:
          requests: {cpu: 100m, memory: 32Mi}
        script: |
          seq 1 200000 >$(workspaces.source.path)/numbers
          sha256sum <$(workspaces.source.path)/numbers | head -c 64 >$(results.checksum.path)
  - name: compress
    workspaces: [{name: source}]
    params:
    - {name: checksum, value: $(tasks.generate.results.checksum)}
    matrix:
      params:
      - {name: tool, value: [gzip, bzip2]}
    taskSpec:
      params: [{name: tool}, {name: checksum}]
      workspaces: [{name: source}]
      steps:
      - name: pack
        image: localhost/busybox:1
        computeResources:
          requests: {cpu: 200m, memory: 64Mi}
          limits: {memory: 64Mi}
        script: |
          if [ $(params.fault).$(params.tool) = leak.bzip2 ]; then tail /dev/zero; fi
          $(params.tool) <$(workspaces.source.path)/numbers >$(workspaces.source.path)/$(params.tool)
      - name: verify
        image: localhost/busybox:1
        script: |
          $(params.tool) -d <$(workspaces.source.path)/$(params.tool) | sha256sum | grep $(params.checksum)
  - name: test
    runAfter: [generate]
    retries: 1
    workspaces: [{name: source}]
    taskSpec:
      workspaces: [{name: source}]
      sidecars:
      - name: server
        image: localhost/busybox:1
        workspaces: [{name: source, mountPath: /www}]
        command: [sh, -c, "trap 'exit 0' TERM; httpd -f -p 8080 -h /www & wait"]
      steps:
      - name: download
        image: localhost/busybox:1
        computeResources:
          requests: {cpu: 200m, memory: 32Mi}
        script: |
          # A flaky test passes on its retry.
          case $(params.fault).$(context.task.retry-count) in flaky.0 | broken.*) exit 1 ;; esac
          wget -q -O - http://127.0.0.1:8080/numbers | wc -l | grep -x 200000
  - name: publish
    runAfter: [compress, test]
    when:
    - {input: $(params.fault), operator: in, values: [typo]}
    taskSpec:
      steps:
      - name: upload
        image: localhost/busybox:1
        computeResources:
          requests: {cpu: 100m, memory: 32Mi}
        envFrom: [{secretRef: {name: no-such-secret}}]
        script: echo published
  finally:
  - name: notify
    params:
    - {name: status, value: $(tasks.status)}
    taskSpec:
      params: [{name: status}]
      steps:
      - name: notify
        image: localhost/busybox:1
        computeResources:
          requests: {cpu: 50m, memory: 32Mi}
        script: 'echo "The run has ended: $(params.status)"'
