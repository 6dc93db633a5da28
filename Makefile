# Needs only Go, git and make, apart from the targets that use a real node. "make help" lists the targets.
SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.DELETE_ON_ERROR:
.DEFAULT_GOAL := apply
# Every Go command uses all cores already, and the patches must be applied before any of them runs.
.NOTPARALLEL:

# The same flags everywhere, so that all builds and all clones share one build cache.
export CGO_ENABLED := 0
export GOFLAGS := $(GOFLAGS) -trimpath -buildvcs=false
export GOWORK := off

GENERATORS := $(addprefix bin/,controller-gen conversion-gen applyconfiguration-gen yq)
# The commit of the last release, with which this one must be compatible. Its source and its manager go to bin/release.
RELEASE := 6d1f383
RELEASED := bin/release/$(RELEASE)
OUR_PACKAGES := ./apis/... ./cmd/... ./internal/... ./pkg/... ./test/...
tool_module = $$(go -C hack/tools mod download $(1) && go -C hack/tools list -m -f '{{.$(2)}}' $(1))

.PHONY: help
help: ## List the targets.
	@awk -F ':.*## ' '/^##@/ {printf "\n%s\n", substr($$0, 5)} /^[a-z0-9-]+:.*## / {printf "  %-15s %s\n", $$1, $$2}' Makefile

##@ The fork

.PHONY: apply extract generate verify
apply: ## Fetch Kueue into third_party/kueue and apply patches/ there as commits (the default).
	@hack/fork.sh apply

extract: ## Write the commits in third_party/kueue back to patches/.
	@hack/fork.sh extract

generate: apply $(GENERATORS) ## Regenerate Kueue's CRDs, deep copies, conversions and clients, and our RBAC.
	@hack/generate.sh write

verify: apply $(GENERATORS) bin/apidiff $(RELEASED) ## Fail if patches/, generated output or go.mod is stale, or if an exported name of the last release is broken.
	@hack/generate.sh verify
	go mod tidy -diff
	@hack/apidiff.sh

$(RELEASED):
	@rm -rf $(@D) && mkdir -p $(@D) && git archive $(RELEASE) | tar -x -C $(@D)
	@$(@D)/hack/fork.sh apply >/dev/null
	@$(@D)/hack/build.sh . kueue sigs.k8s.io/kueue/cmd/kueue
	@touch $@

##@ Build

CLUSTER := $(addprefix bin/,etcd kube-apiserver kube-controller-manager kube-scheduler kubectl kwok tekton-controller tekton-webhook tekton-resolvers kuberay jobset)
package_etcd := go.etcd.io/etcd/server/v3
package_kwok := sigs.k8s.io/kwok/cmd/kwok
package_controller-gen := sigs.k8s.io/controller-tools/cmd/controller-gen
package_conversion-gen := k8s.io/code-generator/cmd/conversion-gen
package_applyconfiguration-gen := k8s.io/code-generator/cmd/applyconfiguration-gen
package_apidiff := golang.org/x/exp/cmd/apidiff
package_ginkgo := github.com/onsi/ginkgo/v2/ginkgo
package_yq := github.com/mikefarah/yq/v4
package_helm := helm.sh/helm/v4/cmd/helm
package_image := ./image
package_kuberay := ./kuberay
package_jobset := sigs.k8s.io/jobset
package_stock-kueue := sigs.k8s.io/kueue/cmd/kueue
TEKTON_HELPERS := $(addprefix bin/node/,entrypoint nop sidecarlogresults workingdirinit)
package_of = $(or $(package_$(1)),$(if $(filter tekton-%,$(1)),github.com/tektoncd/pipeline/cmd/$(1:tekton-%=%),k8s.io/kubernetes/cmd/$(1)))

.PHONY: bin node tekton manager clean
bin: $(CLUSTER) manager bin/share/kueue.yaml bin/share/tekton bin/share/kuberay.yaml bin/share/jobset.yaml bin/share/multikueue ## Build kueue, kueuectl, sandbox, kubectl and the cluster's programs into bin/.

$(CLUSTER) $(GENERATORS) bin/apidiff bin/ginkgo bin/stock-kueue bin/helm bin/image: hack/tools/go.mod hack/tools/go.sum
	@hack/build.sh hack/tools $(@F) $(call package_of,$(@F))

node: bin/node/kubelet $(TEKTON_HELPERS) ## Put the programs of "sandbox up --real-node" into bin/node. Needs apt-get and micromamba, and installs nothing.

tekton: ## Build an older Tekton for "sandbox up --tekton". TEKTON=<version>.
	@hack/old-tekton.sh "$${TEKTON:-}"

bin/node/kubelet:
	@hack/node-programs.sh

$(TEKTON_HELPERS): hack/tools/go.mod hack/tools/go.sum
	@hack/build.sh hack/tools node/$(@F) github.com/tektoncd/pipeline/cmd/$(@F)

bin/kuberay: hack/tools/kuberay/main.go
bin/image: $(wildcard hack/tools/image/*.go)

bin/golangci-lint: hack/tools/lint/go.mod hack/tools/lint/go.sum
	@hack/build.sh hack/tools/lint $(@F) github.com/golangci/golangci-lint/v2/cmd/golangci-lint

bin/hugo: hack/tools/hugo/go.mod hack/tools/hugo/go.sum
	@hack/build.sh hack/tools/hugo $(@F) github.com/gohugoio/hugo

manager: apply
	@hack/build.sh . kueue sigs.k8s.io/kueue/cmd/kueue
	@hack/build.sh . kueuectl sigs.k8s.io/kueue/cmd/kueuectl
	@hack/build.sh . sandbox ./cmd/sandbox
	@hack/build.sh . demo ./cmd/demo

bin/share/kueue.yaml: apply bin/kubectl
	@mkdir -p $(@D)
	@bin/kubectl kustomize config/default >$@.new && mv $@.new $@

bin/share/multikueue: apply
	@rm -rf $@ && mkdir -p $(@D) && cp -R config/multikueue $@

# The sandbox creates Tekton's manifests in the order of their names.
bin/share/tekton: hack/tools/go.mod
	@rm -rf $@ && mkdir -p $(@D)
	@cp -R "$(call tool_module,github.com/tektoncd/pipeline,Dir)/config" $@
	@stages="$(call tool_module,sigs.k8s.io/kwok,Dir)/kustomize/stage"; \
		cp -f "$$stages/node/fast/node-initialize.yaml" "$$stages/pod/fast/pod-ready.yaml" $(@D)
	@chmod -R u+w $(@D)

bin/share/tekton-examples: hack/tools/go.mod
	@rm -rf $@ && mkdir -p $(@D)
	@cp -R "$(call tool_module,github.com/tektoncd/pipeline,Dir)/examples/v1" $@ && chmod -R u+w $@

bin/share/kuberay.yaml: hack/tools/go.mod hack/tools/kuberay/main.go
	@mkdir -p $(@D)
	@cat "$(call tool_module,github.com/ray-project/kuberay/ray-operator,Dir)"/config/crd/bases/ray.io_ray{clusters,jobs,services}.yaml >$@

bin/share/jobset.yaml: hack/tools/go.mod bin/kubectl
	@mkdir -p $(@D)
	@bin/kubectl kustomize "$(call tool_module,$(package_jobset),Dir)/config/default" >$@ 2>/dev/null

bin/share/stock: hack/tools/go.mod
	@rm -rf $@ && mkdir -p $@
	@cp -R "$(call tool_module,sigs.k8s.io/kueue,Dir)"/{charts/kueue,config} $@ && chmod -R u+w $@

clean: ## Remove bin/ and dist/. third_party/ may hold your work, so it stays.
	rm -rf bin dist

##@ Ship

export IMAGE ?= kueue-tekton
export ARCH ?= amd64
export DIST ?= dist

.PHONY: dist chart manifests push export site
dist: apply bin/helm bin/yq bin/kubectl bin/image ## Make the image archive, the chart, manifests.yaml, kueuectl and checksums in dist/. IMAGE=<repository>, ARCH=amd64,arm64.
	@hack/dist.sh chart manifests image kueuectl checksums

chart: apply bin/helm bin/yq ## Make only the chart.
	@hack/dist.sh chart

manifests: apply bin/kubectl ## Make only manifests.yaml.
	@hack/dist.sh manifests

push: apply bin/image ## Push the image to IMAGE=<registry>/<repository>, with Docker's credentials.
	@hack/dist.sh push

export: apply bin/yq ## Write the whole product to dist/series, as patches for Kueue's own tree.
	@hack/export.sh "$$DIST/series"

site: bin/hugo ## Build the site into dist/site, and check its links. To browse it: bin/hugo server -s site.
	@bin/hugo build --source site --destination "$$(mkdir -p "$$DIST" && cd "$$DIST" && pwd)/site" --cleanDestinationDir --panicOnWarning --noBuildLock

##@ Try and test

REAL_NODE := $(filter real Real REAL,$(NODE))
# The shell reads the folder from the environment, so that any name is safe.
PIPELINE ?= $(if $(REAL_NODE),examples/real-work,examples/web-service)
export PIPELINE
RUNS ?= 10

.PHONY: demo demo-input
demo: demo-input bin $(if $(REAL_NODE),node) ## Send a burst through a queue on a local cluster. PIPELINE=<folder> and RUNS=<n> choose the burst, and NODE=real runs its containers.
	@bin/demo $(if $(REAL_NODE),-real-node) -pipeline "$${PIPELINE/#\~/$$HOME}" -runs "$(RUNS)"

demo-input:
ifeq ($(origin NODE),command line)
	@test -n "$(REAL_NODE)$(filter simulated,$(NODE))" || { echo "NODE must be real or simulated" >&2; exit 1; }
endif
	@test -e "$${PIPELINE/#\~/$$HOME}" || { echo "PIPELINE=$$PIPELINE does not exist; name a folder of Tekton YAML" >&2; exit 1; }
	@test -x bin/kube-apiserver || echo "The first build compiles Kubernetes, Tekton and Kueue. It takes about 15 minutes on two cores."

# "make lint" runs go vet.
GO_TEST := go test -vet=off
# Upstream's own tests of the packages that the patches touch.
PATCHED_PACKAGES := $(addprefix sigs.k8s.io/kueue/,pkg/config pkg/workload/... pkg/webhooks pkg/cache/... pkg/scheduler/... pkg/controller/core pkg/controller/jobframework \
	pkg/controller/admissionchecks/multikueue pkg/visibility/... cmd/kueuectl/app/list pkg/controller/elasticjobs pkg/controller/jobs/job pkg/controller/jobs/ray... apis/kueue/v1beta1 apis/config/...)

.PHONY: test test-all test-unit test-integration test-upstream test-e2e test-long test-multikueue test-install test-node test-tools test-versions test-ci soak test-export conformance bench lint
test: test-unit test-integration test-upstream test-e2e ## Run test-unit, test-integration, test-upstream and test-e2e.

test-all: test test-long test-multikueue test-install test-node test-tools soak test-export site ## Run all our tests, as root, and check the links of the site.

test-unit: apply ## Run the tests that need no cluster.
	$(GO_TEST) ./apis/... ./cmd/... ./internal/... ./pkg/... ./test/fork/... ./test/conformance/... ./test/docs/...

test-integration: bin/etcd bin/kube-apiserver manager bin/share/kueue.yaml bin/share/tekton bin/share/multikueue ## Run the manager against an API server, where the tests play Tekton and the kubelet. FOCUS=<regexp> chooses some.
	$(GO_TEST) -count=1 -v ./test/integration -ginkgo.v -ginkgo.no-color -ginkgo.silence-skips $(if $(FOCUS),-ginkgo.focus="$$FOCUS")

test-upstream: apply $(addprefix bin/,etcd kube-apiserver kubectl) ## Run upstream's unit tests of the patched packages, and its closest integration suites.
	$(GO_TEST) $(PATCHED_PACKAGES)
	go run ./test/conformance -gates on -focus 'singlecluster/(conversion|controller/jobs/raycluster)$$'

# KUBERNETES=<version> and TEKTON=<version> give every sandbox of the end-to-end tests older ones.
VERSIONS = -kubernetes="$${KUBERNETES:-}" -tekton="$${TEKTON:-}"
E2E = $(GO_TEST) -count=1 -timeout=$(if $(filter soak,$@),0,60m) -v ./test/e2e -ginkgo.v -ginkgo.no-color -ginkgo.silence-skips $(VERSIONS)
# Specs mostly wait, so those that need one small cluster each run on several at once.
PROCS ?= 2
PARALLEL_E2E = bin/ginkgo --procs=$(PROCS) --vet=off -v --no-color --silence-skips

test-e2e: bin bin/ginkgo ## Run the end-to-end tests on a sandbox, except those of the next five targets and of soak. FOCUS=<regexp> chooses among all that need no real node.
	$(if $(FOCUS),$(E2E) -ginkgo.focus="$$FOCUS" -ginkgo.label-filter='!node && !tools',$(PARALLEL_E2E) --label-filter='!long && !multikueue && !install && !node && !tools && !soak' ./test/e2e -- $(VERSIONS))

test-long: bin ## Run the slower end-to-end tests.
	$(E2E) -ginkgo.label-filter=long

test-multikueue: bin ## Run the end-to-end tests with a hub and two workers.
	$(E2E) -ginkgo.label-filter=multikueue

.PHONY: test-dist
test-dist:
	@$(MAKE) --no-print-directory dist DIST=bin/dist IMAGE=kueue-tekton ARCH=$$(go env GOARCH)

test-install: bin bin/stock-kueue bin/share/stock $(RELEASED) test-dist ## Install, upgrade and uninstall what "make dist" makes. FOCUS=<regexp> chooses some.
	go -C hack/tools test -vet=off ./image
	$(E2E) -ginkgo.label-filter=install $(if $(FOCUS),-ginkgo.focus="$$FOCUS")

test-node: node bin bin/share/tekton-examples test-dist ## Run the tests that need real containers, as root. FOCUS=<regexp> chooses some.
	$(E2E) -real-node -ginkgo.label-filter=node $(if $(FOCUS),-ginkgo.focus="$$FOCUS")

bin/tools/repositories.yaml: hack/tekton-tools.sh | bin/yq
	@hack/tekton-tools.sh

test-tools: bin bin/tools/repositories.yaml ## Run the tests with the real Pipelines-as-Code, pruner, Chains, Triggers and tkn.
	$(E2E) -ginkgo.label-filter=tools

test-versions: bin bin/ginkgo ## Run the fixtures, bursts, preemptions, outages and failing writes on KUBERNETES=<version> and TEKTON=<version>.
	$(PARALLEL_E2E) --label-filter=versions ./test/e2e -- $(VERSIONS)

test-ci: node bin $(RELEASED) test-dist ## Run a short choice from test-long, test-multikueue, test-install and test-node, as root.
	$(E2E) -ginkgo.label-filter='ci && !node'
	$(E2E) -real-node -ginkgo.label-filter='ci && node'

SEEDS ?= 20000

.PHONY: test-model
test-model: apply ## Play random cohorts through the real scheduler, on a virtual clock. SEEDS=<n>.
	GOGC=800 $(GO_TEST) -count=1 -timeout=0 ./internal/simulation -seeds="$(SEEDS)"

SEED ?= 1
DURATION ?= 5m

soak: bin ## Fail each of the manager's writes in turn, then run a mixed load while programs are killed. SEED=<n>, DURATION=<time>, FOCUS=<regexp>.
	$(E2E) -ginkgo.label-filter=soak $(if $(FOCUS),-ginkgo.focus="$$FOCUS") -soak.seed="$(SEED)" -soak.duration="$(DURATION)" -ginkgo.timeout=24h

test-export: export bin/kubectl ## Apply the exported series to pristine Kueue, build it, and run our unit tests there.
	@hack/test-export.sh "$$DIST/series"

conformance: apply $(addprefix bin/,etcd kube-apiserver kubectl) ## Run upstream's unit and integration tests, with our gate off and then on. FOCUS=<regexp> chooses packages.
	go run ./test/conformance -focus "$${FOCUS:-}"

bench: bin bin/stock-kueue ## Measure beside Tekton with no queue, and beside stock Kueue. FOCUS=<regexp> chooses some. Those on a real node need "make node" and root.
	$(GO_TEST) -timeout=240m -run='^$$' -bench="$${FOCUS:-.}" -benchtime=1x -v -p=1 ./pkg/scheduler/partial ./test/performance

lint: apply bin/golangci-lint ## Run go vet and golangci-lint on our code.
	go vet $(OUR_PACKAGES)
	bin/golangci-lint run $(OUR_PACKAGES)
	cd hack/tools && go vet ./kuberay ./image && ../../bin/golangci-lint run ./kuberay ./image
