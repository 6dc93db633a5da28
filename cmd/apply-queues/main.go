// Command apply-queues applies the queues in a file as soon as Kueue accepts them. The chart runs it in a Job.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"

	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
)

const (
	managedByLabel = "app.kubernetes.io/managed-by"
	manager        = "kueue-apply-queues"
	retryInterval  = 2 * time.Second
)

var errRefused = errors.New("refused")

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: apply-queues FILE")
	}
	if err := run(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, file string) error {
	objects, err := manifest.Read(file)
	if err != nil {
		return err
	}
	restConfig, err := config.GetConfig()
	if err != nil {
		return err
	}
	c, err := client.New(restConfig, client.Options{})
	if err != nil {
		return err
	}
	// There is no deadline, so a namespace that is created next week still gets its queue.
	reported := map[string]string{}
	return wait.PollUntilContextCancel(ctx, retryInterval, true, func(ctx context.Context) (bool, error) {
		var waiting []*unstructured.Unstructured
		for _, object := range objects {
			name := object.GetKind() + " " + object.GetName()
			if namespace := object.GetNamespace(); namespace != "" {
				name += " in " + namespace
			}
			// A LocalQueue must not lead to a ClusterQueue that may yet turn out to be somebody else's.
			if len(waiting) > 0 && waiting[0].GetNamespace() == "" {
				waiting = append(waiting, object)
				continue
			}
			switch err := apply(ctx, c, object); {
			case err == nil:
				log.Printf("%s is applied", name)
			case errors.Is(err, errRefused):
				return false, fmt.Errorf("%s is %w", name, err)
			default:
				waiting = append(waiting, object)
				if reported[name] != err.Error() {
					reported[name] = err.Error()
					log.Printf("%s waits: %v", name, err)
				}
			}
		}
		objects = waiting
		return len(waiting) == 0, nil
	})
}

func apply(ctx context.Context, c client.Client, object *unstructured.Unstructured) error {
	current := &unstructured.Unstructured{}
	current.SetGroupVersionKind(object.GroupVersionKind())
	switch err := c.Get(ctx, client.ObjectKeyFromObject(object), current); {
	case client.IgnoreNotFound(err) != nil:
		return err
	case err == nil && current.GetLabels()[managedByLabel] != manager:
		return fmt.Errorf("%w: somebody else made it; choose another queues.name, or hand it over with the label %s=%s", errRefused, managedByLabel, manager)
	}
	object = object.DeepCopy()
	object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{managedByLabel: manager}))
	err := c.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner(manager), client.ForceOwnership)
	if isInvalid(err) {
		return fmt.Errorf("%w: %w; correct the values under queues, and upgrade", errRefused, err)
	}
	return err
}

// isInvalid also knows a webhook's denial and an unknown field, which come as Forbidden and as an internal error.
func isInvalid(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) ||
		err != nil && (strings.Contains(err.Error(), "denied the request") || strings.Contains(err.Error(), "failed to create typed patch object"))
}
