// Command conformance runs upstream's own tests on the patched tree, with our gate off and then on.
// It is started from the repository's folder, by "make conformance".
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
)

func main() {
	log.SetFlags(0)
	focus := flag.String("focus", "", "a regular expression that chooses packages by their path in Kueue")
	gates := flag.String("gates", "off,on", "the settings of PartialPreemption to run with")
	jobs := flag.Int("jobs", 3, "how many packages run at once")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *focus, strings.Split(*gates, ","), *jobs)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, focus string, gates []string, jobs int) error {
	chosen, err := regexp.Compile(focus)
	if err != nil {
		return fmt.Errorf("FOCUS must be a regular expression: %w", err)
	}
	if slices.ContainsFunc(gates, func(gate string) bool { return gate != gateOn && gate != gateOff }) || jobs < 1 {
		return errors.New("-gates must be off, on or off,on, and -jobs must be 1 or more")
	}
	packages, err := listPackages(ctx)
	if err != nil {
		return err
	}
	if packages = slices.DeleteFunc(packages, func(p testPackage) bool { return !chosen.MatchString(p.path) }); len(packages) == 0 {
		return fmt.Errorf("FOCUS=%s matches no package; use part of a path, such as pkg/scheduler or jobs/job$", focus)
	}
	work, err := os.MkdirTemp("", "kueue-conformance-")
	if err != nil {
		return err
	}
	log.Printf("Running %d packages. Their logs are in %s, and stay there unless every test passes at once.", len(packages), work)
	patched, err := patchedTree(ctx, work)
	if err != nil {
		return err
	}
	stock := sync.OnceValues(func() (*tree, error) { return stockTree(ctx, work) })

	results := make([][]result, len(packages))
	group, ctx := errgroup.WithContext(ctx)
	slots := semaphore.NewWeighted(int64(jobs))
	for i, p := range packages {
		weight := int64(1)
		if p.runsAlone() {
			weight = int64(jobs)
		}
		if err := slots.Acquire(ctx, weight); err != nil {
			return cmp.Or(group.Wait(), err)
		}
		group.Go(func() (err error) {
			defer slots.Release(weight)
			results[i], err = check(ctx, p, gates, patched, stock)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	all := slices.Concat(results...)
	fmt.Print("\n", report(all))
	switch {
	case slices.ContainsFunc(all, func(r result) bool { return r.count(failed) > 0 }):
		return errors.New("the patched tree fails tests that stock Kueue does not")
	case slices.ContainsFunc(all, func(r result) bool { return r.count(flaky)+r.count(shared) > 0 }):
		return nil
	}
	return os.RemoveAll(work)
}

// check runs a package under each gate. What fails gets a second try, and then a try on stock Kueue.
func check(ctx context.Context, p testPackage, gates []string, patched *tree, stock func() (*tree, error)) ([]result, error) {
	binary, err := patched.compile(ctx, p)
	if err != nil {
		return nil, err
	}
	defer os.Remove(binary.file)
	var results []result
	for _, gate := range gates {
		start := time.Now()
		r := result{testPackage: p, gate: gate, outcomes: binary.run(ctx, gate, nil)}
		if r.count(failed) > 0 {
			r.retried(binary.run(ctx, gate, r.outcomes))
		}
		if r.count(failed) > 0 {
			onStock, err := runOnStock(ctx, stock, r)
			if err != nil {
				return nil, err
			}
			r.compared(onStock)
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		log.Printf("%5.0fs  gate %-3s  %4d passed, %d not  %s", time.Since(start).Seconds(), gate, r.count(passed), r.count(flaky)+r.count(shared)+r.count(failed), p.path)
		results = append(results, r)
	}
	return results, nil
}

func runOnStock(ctx context.Context, stock func() (*tree, error), r result) (outcomes, error) {
	tree, err := stock()
	if err != nil {
		return nil, err
	}
	binary, err := tree.compile(ctx, r.testPackage)
	if err != nil {
		return nil, err
	}
	defer os.Remove(binary.file)
	return binary.run(ctx, gateOff, r.outcomes), nil
}
