// Command demo sends a burst of PipelineRuns through a queue in a sandbox, and measures it from the Pods. With a simulated kubelet, it then shrinks a run and a Job.
package main

import (
	"cmp"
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

const (
	simulated  = "Kubernetes, Tekton and Kueue are real. The kubelet is simulated: no container runs, and Pods end on a timer."
	containers = "Kubernetes, Tekton, Kueue and the kubelet are real, and every step runs in a container."
)

func main() {
	b := &burst{}
	folder := flag.String("pipeline", "", "a folder of Tekton YAML (default examples/web-service, or examples/real-work on a real node)")
	flag.IntVar(&b.size, "runs", 10, "the size of the burst")
	flag.DurationVar(&b.duration, "duration", 2*time.Second, "how long a simulated task runs if it states no duration")
	flag.BoolVar(&b.realNode, "real-node", false, "run the burst's containers on a real node, and leave the other scenes out")
	flag.Parse()
	example := "examples/web-service"
	if b.realNode {
		example = "examples/real-work"
	}
	log.SetLogger(logr.Discard())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, cmp.Or(*folder, example), b)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, folder string, b *burst) (err error) {
	const maxRuns = 500
	if b.size < 1 || b.size > maxRuns {
		return fmt.Errorf("-runs is %d; use 1 to %d", b.size, maxRuns)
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
	fmt.Println("Starting a local cluster.", b.setting())
	box, err := sandbox.Up(ctx, sandbox.Options{Dir: dir, Bin: filepath.Dir(self), Owner: os.Getpid(), RealNode: b.realNode})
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
	if fmt.Printf("Submitting %d runs from %s.\n", b.size, folder); !b.realNode {
		fmt.Printf("A task that states no duration takes %s.\n", b.duration)
	}
	if err := b.submit(ctx, input); err != nil {
		return err
	}
	if err := b.openQueue(ctx); err != nil {
		return err
	}
	if err := b.follow(ctx); err != nil {
		return err
	}
	if err := b.summarize(ctx); err != nil || b.realNode {
		return err
	}
	return showReclaim(ctx, b.client, b.meter)
}
