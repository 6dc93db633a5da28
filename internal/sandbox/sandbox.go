// Package sandbox runs a cluster as local processes. Kubernetes, Tekton and Kueue are real.
// KWOK plays the kubelet, so no container runs, unless the sandbox has a real node.
package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"sigs.k8s.io/kueue/fork/internal/sandbox/node"
)

// The annotations that script a simulated Pod. They reach it from its Task or its PipelineRun.
const (
	// DurationAnnotation is how long the Pod runs. Without it, the Pod runs until it is deleted.
	DurationAnnotation = "sandbox.kueue.x-k8s.io/duration"
	// ExitCodeAnnotation is the exit code of every container, 0 by default.
	ExitCodeAnnotation = "sandbox.kueue.x-k8s.io/exit-code"
	// MessageAnnotation is the termination message, through which Tekton receives results.
	MessageAnnotation = "sandbox.kueue.x-k8s.io/termination-message"
	// WaitingAnnotation keeps the Pod's steps from starting. It is their reason to wait, such as ImagePullBackOff.
	WaitingAnnotation = "sandbox.kueue.x-k8s.io/waiting"
	// OOMAnnotation, if "true", has the first step killed for its memory after the duration. The later steps wait for it for ever.
	OOMAnnotation = "sandbox.kueue.x-k8s.io/oom-killed"
	// RayStatusAnnotation, on a RayCluster, is what its dashboard says of its job or its Serve application, RUNNING by default.
	RayStatusAnnotation = "sandbox.kueue.x-k8s.io/ray-status"
	// StopAnnotation is how long the Pod takes to stop, 2s by default.
	StopAnnotation = "sandbox.kueue.x-k8s.io/stop-duration"
)

// The components that can be stopped and started.
const (
	Kueue     = "kueue"
	Tekton    = "tekton"
	APIServer = "apiserver"
)

// Options describes a sandbox.
type Options struct {
	// CountWrites has the API server log the manager's writes.
	CountWrites bool
	// Dir receives the kubeconfig, the logs and the state.
	Dir string
	// Bin is the folder that "make bin" filled.
	Bin string
	// Config names a Kueue Configuration to lay over the default one.
	Config string
	// Kueue names a manager to run instead of the one in Bin.
	Kueue string
	// Kubernetes is an older release to emulate, or a folder with the programs of one.
	Kubernetes string
	// Tekton is an older release that "make tekton" has built.
	Tekton string
	// TektonIn is another namespace for Tekton than TektonNamespace, as distributions have.
	TektonIn string
	// WithoutTekton leaves Tekton and its CRDs out until the component is started.
	WithoutTekton bool
	// WithoutKueue leaves Kueue out, so that it can be installed as on a real cluster. See RunContainers.
	WithoutKueue bool
	// OnlyKueue runs no program but the API server and Kueue. Tekton's CRDs and ConfigMaps are there, so that a test can play the rest.
	OnlyKueue bool
	// RealNode adds a real kubelet, and cordons the simulated nodes.
	RealNode bool
	// Workers is how many further clusters the sandbox is a MultiKueue hub for.
	Workers int
	// SparesCPU trades memory and Tekton's routine log lines for CPU time.
	SparesCPU bool
	// Owner is a process whose end brings the sandbox down, or 0.
	Owner int
}

// Sandbox is a handle on one cluster. Its processes outlive the handle.
type Sandbox struct {
	Options
	BasePort int
	// Context names the context of its kubeconfig.
	Context string
	// Node is nil without Options.RealNode.
	Node *node.Node
}

// Up starts a sandbox and returns when it is ready. If it fails, it leaves nothing running.
func Up(ctx context.Context, options Options) (*Sandbox, error) {
	if options.Workers > 0 {
		return up(ctx, options, "hub")
	}
	return up(ctx, options, "sandbox")
}

func up(ctx context.Context, options Options, contextName string) (*Sandbox, error) {
	s := &Sandbox{Options: options, Context: contextName}
	if err := s.prepare(); err != nil {
		return nil, err
	}
	if err := s.bringUp(ctx); err != nil {
		return nil, errors.Join(err, s.Down())
	}
	return s, nil
}

// Open returns the sandbox that Up made in dir.
func Open(dir string) (*Sandbox, error) {
	s := &Sandbox{Options: Options{Dir: dir}}
	data, err := os.ReadFile(s.state("sandbox.json"))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s holds no sandbox; pass the folder that was given to \"sandbox up\"", dir)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("the sandbox in %s is another user's; run the command as that user, or with sudo: %w", dir, err)
	case err != nil:
		return nil, err
	}
	return s, json.Unmarshal(data, s)
}

func (s *Sandbox) prepare() (err error) {
	if s.Workers < 0 || s.Workers > MaxWorkers {
		return fmt.Errorf("--workers %d: must be from 0 to %d", s.Workers, MaxWorkers)
	}
	if s.RealNode && s.Workers > 0 {
		return errors.New("--real-node cannot be combined with --workers; leave one of them out")
	}
	for _, path := range []*string{&s.Dir, &s.Bin, &s.Config, &s.Kueue} {
		if *path == "" {
			continue
		}
		if *path, err = filepath.Abs(*path); err != nil {
			return err
		}
	}
	if _, err := os.Stat(s.share("kueue.yaml")); err != nil {
		return fmt.Errorf("the cluster's programs are missing; run \"make bin\": %w", err)
	}
	if err := s.chooseVersions(); err != nil {
		return err
	}
	if s.RealNode && s.Tekton != "" {
		return errors.New("--real-node cannot be combined with --tekton, because the node has the helper images of only the newest Tekton; leave one of them out")
	}
	if s.RealNode {
		if s.Node, err = node.New(s.state(nodeName), s.binary(nodeName)); err != nil {
			return err
		}
	}
	if previous, err := Open(s.Dir); err == nil {
		if slices.ContainsFunc(previous.started(), previous.alive) {
			return fmt.Errorf("a sandbox is running in %s; bring it down or choose another folder", s.Dir)
		}
		if err := errors.Join(previous.Down(), os.RemoveAll(s.state())); err != nil {
			return err
		}
	} else if _, err := os.Stat(s.Kubeconfig()); err == nil {
		return fmt.Errorf("%s was not written by a sandbox; choose another folder", s.Kubeconfig())
	}
	if s.BasePort, err = freePorts(); err != nil {
		return err
	}
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return errors.Join(
		os.MkdirAll(s.state(), 0o700),
		os.MkdirAll(filepath.Dir(s.Log(Kueue)), 0o755),
		os.WriteFile(s.state("sandbox.json"), data, 0o600),
	)
}

func (s *Sandbox) bringUp(ctx context.Context) error {
	// A bad Configuration is refused before anything starts.
	if err := s.writeKueueConfig(); err != nil {
		return err
	}
	if err := s.writeCredentials(); err != nil {
		return err
	}
	if err := s.spawn(s.agent(), s.etcd()); err != nil {
		return err
	}
	if err := s.startAPIServer(ctx); err != nil {
		return err
	}
	if s.OnlyKueue {
		return s.bringUpKueueAlone(ctx)
	}
	if err := s.startNodes(ctx); err != nil {
		return err
	}
	if !s.WithoutTekton {
		// Before Kueue, which would otherwise wait for the CRDs with a growing backoff.
		if err := s.installTekton(ctx); err != nil {
			return err
		}
	}
	if err := s.startOperators(ctx); err != nil {
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	if !s.WithoutTekton {
		group.Go(func() error { return s.startTekton(groupCtx) })
	}
	if s.RealNode {
		group.Go(func() error { return s.startRealNode(groupCtx) })
	}
	if !s.WithoutKueue {
		group.Go(func() error {
			if err := s.installKueue(groupCtx); err != nil {
				return err
			}
			return s.startKueue(groupCtx)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if err := s.startControllerManager(ctx); err != nil {
		return err
	}
	return s.startWorkers(ctx)
}

func (s *Sandbox) bringUpKueueAlone(ctx context.Context) error {
	for _, step := range []func(context.Context) error{s.installTektonAPI, s.installKueue, s.startKueue, s.startWorkers} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Start starts a stopped component and returns when it is ready.
func (s *Sandbox) Start(ctx context.Context, component string) error {
	if !s.alive(etcdName) {
		return fmt.Errorf("the sandbox in %s is down; use \"sandbox up\"", s.Dir)
	}
	switch component {
	case Kueue:
		return s.startKueue(ctx)
	case APIServer:
		return s.startAPIServer(ctx)
	case Tekton:
		if err := s.installTekton(ctx); err != nil {
			return err
		}
		return s.startTekton(ctx)
	}
	if !slices.Contains(s.workerNames(), component) {
		return s.unknownComponent(component)
	}
	return s.onWorker(component, func(worker *Sandbox, component string) error { return worker.Start(ctx, component) })
}

// Stop kills a component with SIGKILL.
func (s *Sandbox) Stop(component string) error {
	switch component {
	case Kueue, Standby, APIServer:
		return s.kill(component)
	case Tekton:
		return s.kill(tektonControllerName, tektonWebhookName, tektonResolversName)
	}
	if !slices.Contains(s.workerNames(), component) {
		return s.unknownComponent(component)
	}
	return s.onWorker(component, (*Sandbox).Stop)
}

// Down kills every process. The logs stay.
func (s *Sandbox) Down() error {
	errs := []error{s.kill(s.started()...), os.RemoveAll(s.state(etcdName))}
	if s.Node != nil {
		errs = append(errs, s.Node.Remove())
	}
	for _, name := range s.workerNames() {
		// One that was never started has nothing to kill.
		if worker, err := s.Worker(name); err == nil {
			errs = append(errs, worker.Down())
		}
	}
	return errors.Join(errs...)
}

// Kubeconfig is the path of the administrator's kubeconfig.
func (s *Sandbox) Kubeconfig() string { return filepath.Join(s.Dir, "kubeconfig") }

// Log is the path of a program's log.
func (s *Sandbox) Log(program string) string { return filepath.Join(s.Dir, "logs", program+".log") }

func (s *Sandbox) state(elem ...string) string {
	return filepath.Join(append([]string{s.Dir, ".sandbox"}, elem...)...)
}

func (s *Sandbox) share(name string) string { return filepath.Join(s.Bin, "share", name) }

func (s *Sandbox) unknownComponent(name string) error {
	return fmt.Errorf("unknown component %q; use one of %s", name, strings.Join(append([]string{Kueue, Tekton, APIServer}, s.workerNames()...), ", "))
}

const (
	readyTimeout = 3 * time.Minute
	pollInterval = 100 * time.Millisecond
)

// await polls ready until it succeeds, and gives up at once if the program has exited.
func (s *Sandbox) await(ctx context.Context, program string, ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	for {
		err := ready(ctx)
		if !s.alive(program) {
			return fmt.Errorf("%s exited; %s ends with:\n%s", program, s.Log(program), s.logTail(program))
		}
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready (see %s): %w", program, s.Log(program), errors.Join(ctx.Err(), err))
		case <-time.After(pollInterval):
		}
	}
}
