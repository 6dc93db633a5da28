// Command demo sends a burst of PipelineRuns through a queue in a sandbox, and measures it from the Pods. Then it shrinks a run and a Job.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
)

const simulated = "Kubernetes, Tekton and Kueue are real. The kubelet is simulated: no container runs, and Pods end on a timer."

func main() {
	folder := flag.String("pipeline", "examples/web-service", "a folder of Tekton YAML")
	runs := flag.Int("runs", 10, "the size of the burst")
	duration := flag.Duration("duration", 2*time.Second, "how long a task runs if it states no duration")
	flag.Parse()
	log.SetLogger(logr.Discard())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, *folder, *runs, *duration)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, folder string, runs int, duration time.Duration) (err error) {
	const maxRuns = 500
	if runs < 1 || runs > maxRuns {
		return fmt.Errorf("-runs is %d; use 1 to %d", runs, maxRuns)
	}
	input, err := load(folder)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "kueue-demo-")
	if err != nil {
		return err
	}
	fmt.Println("Starting a local cluster.", simulated)
	box, err := sandbox.Up(ctx, sandbox.Options{Dir: dir, Bin: filepath.Dir(self), Owner: os.Getpid()})
	defer func() {
		if box != nil {
			err = errors.Join(err, box.Down())
		}
		err = errors.Join(err, os.RemoveAll(dir))
		fmt.Println("The cluster is down, and its files are removed.")
	}()
	if err != nil {
		return err
	}

	b := &burst{size: runs, duration: duration}
	if b.client, err = box.Client(); err != nil {
		return err
	}
	config, err := box.RESTConfig()
	if err != nil {
		return err
	}
	meterCtx, stopMeter := context.WithCancel(ctx)
	defer stopMeter()
	if b.meter, err = audit.Watch(meterCtx, config, namespace); err != nil {
		return err
	}
	fmt.Printf("Submitting %d runs from %s. A task that states no duration takes %s.\n", runs, folder, duration)
	if err := b.submit(ctx, input); err != nil {
		return err
	}
	if err := b.openQueue(ctx); err != nil {
		return err
	}
	if err := b.follow(ctx); err != nil {
		return err
	}
	if err := b.summarize(ctx); err != nil {
		return err
	}
	return showReclaim(ctx, b.client, b.meter)
}
